# Sourced by the other scripts. Makes .venv, and brings it up to date when the requirements change.
root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)
venv=$root/.venv

# set_up [EXTRA]: prints to stderr only, since stdout carries results.
set_up() {
    local extras=build,cpu,onnxruntime venv_options=() pins=()
    if [ -f /etc/nv_tegra_release ]; then
        # A Jetson gets the device side only, and sees JetPack's TensorRT.
        extras=jetson venv_options=(--system-site-packages) pins=('cuda-bindings==13.*')
        if grep -q R36 /etc/nv_tegra_release; then pins=('cuda-bindings==12.*' 'numpy<2'); fi
    elif nvidia-smi -L >/dev/null 2>&1; then
        extras=$extras,rtx
    fi
    local stamp
    stamp=$venv/.ready-${1:-edge}-$(cat "$root/pyproject.toml" "$root/constraints.txt" <(echo "$root") | cksum | cut -d' ' -f1)
    [ -f "$stamp" ] && return
    echo "Setting up $venv. This happens once, and takes a few minutes."
    [ -x "$venv/bin/pip" ] || "${PYTHON:-python3}" -m venv ${venv_options[@]+"${venv_options[@]}"} "$venv"
    "$venv/bin/python" -m pip install --quiet --upgrade pip
    "$venv/bin/python" -m pip install --quiet -c "$root/constraints.txt" -e "$root[$extras${1:+,$1}]" ${pins[@]+"${pins[@]}"}
    if [ "${1:-}" = test ]; then install_oracles; fi
    touch "$stamp" "${stamp/.ready-test-/.ready-edge-}"
} >&2

install_oracles() {
    # With their dependencies, these would hold NumPy below 2.
    "$venv/bin/python" -m pip install --quiet --no-deps pyirstdmetrics pysodmetrics
    [ "$(uname -sm)" = "Linux x86_64" ] || return 0
    # The TensorRT generations that a Jetson Orin may run.
    for bindings in cu12-bindings==10.3.0 cu13-bindings==10.16.1.11 cu13-bindings==11.4.0.106; do
        "$venv/bin/python" -m pip install --quiet --no-deps --upgrade \
            --target "$venv/tensorrt-bindings/${bindings#*==}" "tensorrt-$bindings"
    done
}
