# Sourced by start, test and bench: installs what is missing, and puts the environment on PATH.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

install_debian_packages() {
    command -v apt-get >/dev/null || return 0  # elsewhere, mom names what it lacks
    local missing=() package as_root=()
    for package; do
        dpkg-query -Wf '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    echo "Running: ${as_root[*]} apt-get install ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null  # errors still show
}

# Its arguments go to `uv pip install`.
install_python_packages() {
    local stamp uv
    stamp=$root/.venv/installed-$(cat "$root/pyproject.toml" "$root/ops/lock.txt" - <<<"$root $*" | cksum | cut -d' ' -f1)
    [[ -e $stamp ]] && return 0
    uv=$(command -v uv || echo "$root/.uv/bin/uv")
    if [[ ! -x $uv ]]; then
        echo "Installing uv into $root/.uv" >&2
        python3 -m venv "$root/.uv"
        "$root/.uv/bin/pip" install --quiet --disable-pip-version-check uv >&2
    fi
    echo "Installing Python packages into $root/.venv" >&2
    [[ -d $root/.venv ]] || "$uv" venv --quiet --python '>=3.11' "$root/.venv"
    "$uv" pip install --quiet --directory "$root" --python "$root/.venv" --compile-bytecode \
        --constraints ops/lock.txt --editable . "$@"
    touch "$stamp"
}

install() {
    install_debian_packages bubblewrap ca-certificates debian-archive-keyring git iproute2 \
        mmdebstrap python3-venv slirp4netns uidmap
    install_python_packages "$@"
    export PATH=$root/.venv/bin:$PATH
}
