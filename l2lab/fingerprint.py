"""Hash a call by everything that can change its result: the arguments, the code and the libraries.

`joblib.hash` is not enough: it identifies a function by its name, and ignores its globals and its callees.
"""

import hashlib
import pickle
import re
import site
import sys
import sysconfig
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace

NUMERICAL_LIBRARIES = "numpy", "scipy", "numba", "llvmlite", "pandas", "scikit-learn", "arviz-stats"
PACKAGE_DIRECTORY = Path(__file__).parent
LIBRARY_DIRECTORIES = sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()
# Read at import, so that they describe the code that this process runs.
_SOURCE_PATHS = {
    ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE_DIRECTORY.rglob("*.py")
}
_SOURCE_TIMES = {module: path.stat().st_mtime_ns for module, path in _SOURCE_PATHS.items()}


class UnhashableCallError(Exception):
    """No hash describes the call, so its result must not be cached."""


def _read_source(module: str) -> bytes:
    return _SOURCE_PATHS[module].read_bytes()


@cache
def _list_direct_imports(module: str) -> set[str]:
    source = _read_source(module).decode()
    statements = re.findall(r"(?m)^\s*from (l2lab\S*) import (\([^)]*|.*)", source)
    names = {f"{parent}.{name}" for parent, listed in statements for name in re.findall(r"\w+", listed)}
    return (names | {parent for parent, _ in statements if parent != "l2lab"}) & set(_SOURCE_PATHS)


@cache
def list_dependencies(module: str) -> list[str]:
    """Return `module` and the modules of l2lab that it imports, directly or not, at any point in its source."""
    found, pending = set(), {module}
    while pending:
        found.add(name := pending.pop())
        pending |= _list_direct_imports(name) - found
    return sorted(found)


@cache
def _hash_sources(module: str) -> bytes:
    return hashlib.sha256(b"".join(map(_read_source, list_dependencies(module)))).digest()


@cache
def get_library_versions() -> tuple[str, ...]:
    return sys.version, *map(metadata.version, NUMERICAL_LIBRARIES)


def _list_names(code: CodeType) -> set[str]:
    """Return the global and attribute names in `code`, and in the functions and comprehensions inside it."""
    inner = [_list_names(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(*inner)


class _CallHasher(pickle.Pickler):
    """Pickles into a hash. Code is replaced by its description, which depends on where it is defined."""

    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        super().__init__(SimpleNamespace(write=self.digest.update), protocol=4)
        self.fast = True  # no memo, so that equal values have equal bytes whether or not they are identical
        self.visited: dict[int, int] = {}
        self.package_modules: set[str] = set()

    def persistent_id(self, value: object) -> object:
        match value:
            case set() | frozenset():
                return "set", sorted(map(hash_call, value))
            case CodeType():
                signature = value.co_argcount, value.co_kwonlyargcount, value.co_flags, value.co_varnames
                return signature, value.co_code, value.co_consts, value.co_names, value.co_exceptiontable
            case property():
                return value.fget, value.fset
            case staticmethod() | classmethod():
                return type(value).__name__, value.__func__
            case cached_property():
                return value.attrname, value.func
            case _ if type(value) is type(_hash_sources):  # `functools.cache`, which pickles as a name
                return "memoized", value.__wrapped__
            case PurePath():
                raise UnhashableCallError(f"the content of {value} could change")
            case FunctionType() | type() | ModuleType():
                if id(value) in self.visited:
                    return "visited", self.visited[id(value)]
                self.visited[id(value)] = len(self.visited)
                return self._describe_code(value)
        return None

    def _describe_code(self, value: FunctionType | type | ModuleType) -> tuple[object, ...]:
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__ or "__main__"
        name, library = getattr(value, "__qualname__", ""), module.partition(".")[0]
        # A function that another one returned, such as a decorator's wrapper, also depends on its closure.
        is_closure = isinstance(value, FunctionType) and "<locals>" in value.__code__.co_qualname
        closure = [cell.cell_contents for cell in value.__closure__ or ()] if is_closure else []  # type: ignore[union-attr]
        if module in _SOURCE_PATHS:
            modules = list(_SOURCE_PATHS) if module == "l2lab" else [module]  # which exports lazily
            self.package_modules.update(modules)
            return module, name, closure, [_hash_sources(dependency) for dependency in sorted(modules)]
        if library != "__main__" and (
            library in sys.stdlib_module_names
            or (getattr(sys.modules.get(module), "__file__", None) or "").startswith(LIBRARY_DIRECTORIES)
        ):
            return module, name, str(getattr(sys.modules.get(library), "__version__", ""))
        if isinstance(
            value, FunctionType
        ):  # in a notebook or in a user's module, which can change at any time
            namespace, names = value.__globals__, _list_names(value.__code__)
            if any(name.partition(".")[0] == "l2lab" for name in names - set(namespace)):  # a deferred import
                closure.append(sys.modules["l2lab"])
            referenced = {name: namespace[name] for name in sorted(names & set(namespace))}
            return value.__code__, value.__defaults__, value.__kwdefaults__, closure, referenced
        members = {
            name: member
            for name, member in vars(value).items()
            if name != "_abc_impl" and (not name.startswith("__") or isinstance(member, FunctionType))
        }
        return name, getattr(value, "__bases__", ()), members


def hash_call(*parts: object) -> str:
    """Return a hash of `parts`, such as a function and its arguments, and of the code that they can reach.

    A function or class of l2lab stands for the source of its module and of all that it imports. One of an installed
    library stands for that library's version. Any other is hashed by its bytecode and the globals that it names.
    """
    hasher = _CallHasher()
    try:
        hasher.dump((get_library_versions(), parts))
        modules = {name for module in hasher.package_modules for name in list_dependencies(module)}
        edited = [name for name in modules if _SOURCE_PATHS[name].stat().st_mtime_ns != _SOURCE_TIMES[name]]
    except (TypeError, ValueError, OSError, RecursionError, pickle.PicklingError) as error:
        raise UnhashableCallError(str(error)) from error
    if edited:
        raise UnhashableCallError(f"{edited[0]} was edited after this process started")
    return hasher.digest.hexdigest()
