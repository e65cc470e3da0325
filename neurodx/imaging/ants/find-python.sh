#!/bin/sh
# Print a Python that ANTsPy has a build for, and that can make an environment. `make ants` calls this.
suits='import ensurepip, sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))'
for python in "$ANTS_BASE" python3.13 python3.12 python3.11 python3 /usr/bin/python3 \
    "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.1[123]*/bin/python \
    "$HOME"/.local/share/uv/python/cpython-3.1[123]*/bin/python; do
    if "$python" -c "$suits" 2>/dev/null; then
        echo "$python"
        exit 0
    fi
done
echo "ANTsPy needs Python 3.11 to 3.13, with venv. Install one, or name it: make ants ANTS_BASE=PYTHON" >&2
exit 1
