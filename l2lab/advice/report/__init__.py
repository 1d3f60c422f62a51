"""The result of `advise`. `advice` holds it; `scores`, `effects`, `diagnostics` and `commands` derive the data for the
templates; and `rendering` fills them in."""
