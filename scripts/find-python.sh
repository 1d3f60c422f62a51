#!/bin/sh
# Print the path of a Python of version 3.14 or later: the command in $1, or else the first one on the PATH.
# A pyenv shim fails if .python-version names another version, so each is also tried with PYENV_VERSION set.
probe='import sys; sys.exit(1) if sys.version_info < (3, 14) else print(sys.executable)'
[ -n "${1:-}" ] || set -- python3 python3.14 python3.15
for command in "$@"; do
  for version in "${PYENV_VERSION:-}" 3.14 3.15; do
    PYENV_VERSION=$version "$command" -c "$probe" 2>/dev/null && exit 0
  done
done
echo "Error: no Python 3.14 or later among: $*. Install one, or pass PYTHON=/path/to/python." >&2
exit 1
