"""Format numbers for the report."""

import math


def format_percent(fraction: float) -> str:
    """Add a decimal near 0 and 1, so that 99.7% is not rounded to 100%."""
    return f"{fraction:.1%}" if 0.0005 < min(fraction, 1 - fraction) < 0.02 else f"{fraction:.0%}"


def format_quantity(value: float, unit: str = "", digits: int = 3) -> str:
    """Round to `digits` significant digits, or to an integer. Four digits get no separator, as they may be a year."""
    value = float(value) * (100 if unit == "%" else 1)
    if unit == "s" and 600 <= abs(value) < 1e9:
        minutes, seconds = divmod(round(abs(value)), 60)
        return f"{'−' * (value < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if unit in ("$", "€", "£"):
        return "−" * (value < 0) + unit + format_quantity(abs(value), "", digits)
    if value and not 1e-5 <= abs(value) < 1e15:
        text = f"{value:.{digits}g}"
    else:
        decimals = max(0, digits - 1 - math.floor(math.log10(abs(value) or 1)))
        text = f"{value:z{',' * (abs(value) >= 10_000)}.{decimals}f}"
        text = text.rstrip("0").rstrip(".") if decimals else text
    return text.replace("-", "−") + (unit if unit in ("", "%") else f"\N{NO-BREAK SPACE}{unit}")
