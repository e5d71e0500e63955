# shellcheck shell=bash
# Sourced by the other scripts, from the project's root. Every function is idempotent.

export ORT_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_TELEMETRY=1 DO_NOT_TRACK=1

PYTHON_VERSION=3.14

# Installs the missing Debian packages among those listed in the given files.
install_system_packages() {
    command -v dpkg-query >/dev/null || { echo "Not Debian: install the equivalents of $* yourself." >&2; return; }
    local package missing=() as_root=()
    for package in $(cat "$@"); do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    echo "Installing ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Prints the real path of the first python3.14 on PATH that can create a virtual environment and compile
# PyAudio, and that passes the predicate $1, if given. A pyenv shim resolves to its target, or is skipped.
find_python() {
    local candidate python
    while read -r candidate; do
        python=$("$candidate" -I -c '
import ensurepip, os, sys, sysconfig
assert os.path.exists(sysconfig.get_config_h_filename())
assert os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h"))
print(os.path.realpath(sys._base_executable))' 2>/dev/null </dev/null) || continue
        "${1:-true}" "$python" || continue
        echo "$python"
        return
    done < <(type -ap "python$PYTHON_VERSION")
    return 1
}

# Installs Python 3.14 through uv and prints its real path. uv itself is installed in the directory $1.
download_python() {
    echo "No usable python$PYTHON_VERSION is on PATH: downloading it with uv" >&2
    local python
    /usr/bin/python3 -m venv "$1" >&2 &&
        "$1/bin/python" -m pip install --quiet --no-cache-dir --disable-pip-version-check \
            "$(grep '^uv==' .ci/requirements.lock)" >&2 &&
        "$1/bin/uv" python install --no-cache --no-bin --upgrade --compile-bytecode "$PYTHON_VERSION" >&2 &&
        python=$("$1/bin/uv" python find --no-cache --no-project --system --managed-python "$PYTHON_VERSION") &&
        readlink -e "$python" && return
    echo "Python $PYTHON_VERSION could not be downloaded. Check the network, or put python$PYTHON_VERSION on PATH." >&2
    return 1
}

# Makes .venv hold the project, editable, with the versions in the lock file $1, and puts it first on PATH.
activate_environment() {
    local stamp python
    stamp=".venv/.ready-$({ pwd; cat pyproject.toml "$1"; } | sha256sum | cut -c1-16)"
    if [[ $(.venv/bin/python -V 2>/dev/null) != "Python $PYTHON_VERSION."* ]]; then
        echo "Creating .venv with Python $PYTHON_VERSION" >&2
        python=$(find_python || download_python build/uv)
        "$python" -m venv --clear .venv
    fi
    if [ ! -e "$stamp" ]; then
        echo "Installing $1 in .venv" >&2
        [ -x .venv/bin/uv ] || .venv/bin/python -m pip install -q --disable-pip-version-check -c .ci/requirements.lock uv
        .venv/bin/uv pip install -q --python .venv/bin/python --compile-bytecode -r "$1" -e .
        touch "$stamp"
    fi
    export PATH="$PWD/.venv/bin:$PATH"
}
