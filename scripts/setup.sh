# Sourced by the other scripts. Makes .venv, and brings it up to date when the requirements change.
root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)
venv=$root/.venv

# set_up [EXTRA]: prints to stderr only, since stdout carries results.
set_up() {
    local extras=build,cpu,onnxruntime sharing= python=${PYTHON:-} requirements stamp
    if [ -f /etc/nv_tegra_release ]; then
        # A Jetson gets the device side only, in the Python that has JetPack's TensorRT.
        extras=jetpack7 sharing=--system-site-packages python=${python:-/usr/bin/python3}
        if grep -q R36 /etc/nv_tegra_release; then extras=jetpack6; fi
    elif nvidia-smi -L >/dev/null 2>&1; then
        extras=$extras,rtx
    fi
    requirements=$(cat "$root/pyproject.toml" "$root/constraints.txt" <(echo "$root") | cksum | cut -d' ' -f1)
    stamp=$venv/.ready-${1:-edge}-$requirements
    [ -f "$stamp" ] && return
    echo "Setting up $venv. This happens once, and takes a few minutes."
    if [ ! -x "$venv/bin/pip" ]; then
        python=${python:-$(desktop_python)} || exit 2
        make_venv "$python" $sharing
    fi
    "$venv/bin/python" -m pip install --quiet --upgrade pip
    "$venv/bin/python" -m pip install --quiet -c "$root/constraints.txt" -e "$root[$extras${1:+,$1}]"
    if [ "${1:-}" = test ]; then
        # The tests hold our metrics against these. With their dependencies, they would keep NumPy below 2.
        "$venv/bin/python" -m pip install --quiet --no-deps pyirstdmetrics pysodmetrics
    fi
    touch "$stamp" "${stamp/.ready-test-/.ready-edge-}"
} >&2

# desktop_python: prints the path of the Python that .python-version names, or else of an older python3.
desktop_python() (
    newest=$(<"$root/.python-version")
    check="import sys; assert (3, 10) <= sys.version_info[:2] <= (${newest/./, }); print(sys.executable)"
    # Version managers such as pyenv go by the folder, and the checkout's may name a version that they lack.
    (cd "$root" && "python$newest" -c "$check" 2>/dev/null) || (cd / && python3 -c "$check" 2>/dev/null) && return
    echo "edge: Install Python $newest, or set PYTHON to its path. ONNX Runtime and TensorRT have no build for a later one." >&2
    return 1
)

# make_venv PYTHON [OPTION]: also where Python has no ensurepip, as on a stock JetPack.
make_venv() {
    local python=$1 scratch status=0
    shift
    if "$python" -c 'import ensurepip' 2>/dev/null; then
        "$python" -m venv "$@" "$venv"
        return
    fi
    "$python" -m venv --without-pip "$@" "$venv"
    scratch=$(mktemp -d)
    (cd "$scratch" && install_pip "$python") || status=$?
    rm -rf "$scratch"
    if [ $status != 0 ]; then
        echo "edge: $python has no ensurepip, and pip could not be fetched. Run: sudo apt install python3-venv"
        exit 2
    fi
}

# install_pip PYTHON: runs pip from its own wheel, which the system's pip or apt fetches with no need for root.
install_pip() {
    if ! "$1" -m pip download --quiet --disable-pip-version-check pip 2>/dev/null; then
        apt-get download -qq python3-pip-whl && dpkg-deb -x python3-pip-whl*.deb . || return
        mv usr/share/python-wheels/pip-*.whl .
    fi
    local wheels=(pip-*.whl)
    "$venv/bin/python" "${wheels[0]}/pip" install --quiet --no-index --ignore-installed "${wheels[0]}"
}
