"""All LLVM code: a sixteen-lane number type and its matrix product. The rest of `mlp` can be read without it."""
