# Sourced by the other scripts, with $root set to the checkout.

# Prints the first Python that the project supports. $PYTHON overrides the search.
find_python() {
    for python in ${PYTHON:+"$PYTHON"} python3 python3.13 python3.12 python3.11; do
        if "$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null; then
            echo "$python"
            return
        fi
    done
    echo "Shapewright needs Python 3.11, 3.12 or 3.13: install one, or name it in \$PYTHON" >&2
    return 1
}

# install VENV PIP_ARGUMENTS...
install() {
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check \
        --constraint "$root/constraints.txt" "${@:2}" >&2
}

# is_current VENV NAME: whether NAME was installed there for today's requirements.
is_current() {
    [ "$(cat "$1/.stamp-$2" 2>/dev/null)" = "$(stamp)" ]
}

stamp() {
    { echo "$root"; cat "$root/pyproject.toml" "$root/constraints.txt"; } | cksum
}

# ensure VENV COMMAND [WORD]: makes the venv and calls `COMMAND VENV WORD`, unless that is current.
ensure() {
    if ! is_current "$1" "$2${3:-}"; then
        echo "Installing ${3:+the extra $3 }into $1 ..." >&2
        if [ ! -x "$1/bin/python" ]; then
            local python
            python=$(find_python)
            "$python" -m venv "$1"
        fi
        # A venv that uv made has no pip.
        "$1/bin/python" -m pip --version >/dev/null 2>&1 || "$1/bin/python" -m ensurepip >&2
        "$2" "$1" "${3:-}"
        stamp >"$1/.stamp-$2${3:-}"
    fi
}

project() {
    # On its own, so that nothing else has a say in which build of torch is taken.
    install "$1" torch
    install "$1" --editable "$root${2:+[$2]}"
}

# ensure_extra EXTRA: puts the project into .venv, with that extra or none. `dev` has all extras.
ensure_extra() {
    is_current "$root/.venv" projectdev || ensure "$root/.venv" project "$1"
}
