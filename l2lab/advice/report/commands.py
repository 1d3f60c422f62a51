"""Format the shell commands that the report shows."""

import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from l2lab.advice.io.messages import format_option
from l2lab.advice.io.tables import ensure_list

type Settings = Mapping[str, object]  # the keyword arguments of `advise`


def format_command(arguments: list[str], settings: Settings) -> str:
    """Return an `l2lab` command line that runs in this environment, quoted for a shell."""
    is_on_path = Path(shutil.which("l2lab") or "").parent == Path(sys.executable).parent
    program = ["l2lab"] if is_on_path else [sys.executable, "-m", "l2lab"]
    options = [
        format_option(name, entries) for name, value in settings.items() if (entries := ensure_list(value))
    ]
    return " ".join([shlex.join([*program, *arguments]), *options])
