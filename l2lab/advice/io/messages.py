"""The base class of l2lab's warnings about data, and formatting for messages."""

import shlex
from collections.abc import Iterable


class DataWarning(UserWarning):
    """A warning about the user's data. The command prints these, and only these, as notes."""


def truncate_list(values: Iterable[object], max_count: int = 8) -> str:
    """Format the first `max_count` values for a message, with strings quoted."""
    texts = [f"'{value[:60]}'" if isinstance(value, str) else str(value) for value in values]
    return ", ".join(texts[:max_count]) + (", …" if len(texts) > max_count else "")


def format_option(name: str, entries: Iterable[object]) -> str:
    """Return a command-line option, quoted for a shell. The parser splits lists at commas outside double quotes."""
    texts = list(map(str, entries))
    if name in ("drop", "keep", "categorical", "missing"):
        texts = [
            '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text for text in texts
        ]
    return f"--{name}={shlex.quote(','.join(texts))}"
