import json
import os
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

from edge import Detector
from edge.data.demo import demo_scene
from edge.data.preprocess import Preprocessing
from edge.device.bench import benchmark
from edge.device.board import Board
from edge.device.doctor import examine
from edge.device.power import PowerMeter
from edge.errors import EdgeError
from edge.runtime import cuda, timing
from edge.runtime.backend import Backend
from edge.runtime.onnx_runtime import OnnxRuntime
from edge.runtime.predictor import Predictor
from edge.targets import Target

RELEASE = "etc/nv_tegra_release"
THERMAL = "sys/devices/virtual/thermal"


def ina3221(address, **milliamps):
    chip, files = f"sys/bus/i2c/devices/{address}/hwmon/hwmon1", {}
    for channel, (rail, current) in enumerate(milliamps.items(), 1):
        files |= {
            f"{chip}/in{channel}_label": rail,
            f"{chip}/in{channel}_input": 5000,
            f"{chip}/curr{channel}_input": current,
        }
    return files | {f"{chip}/name": "ina3221", f"{chip}/in7_label": "sum of shunt voltages", f"{chip}/in7_input": 9}


RAILS = {
    "Orin Nano": (ina3221("1-0040", VDD_IN=1400, VDD_CPU_GPU_CV=400, VDD_SOC=300), 7),
    "AGX Orin": (
        ina3221("1-0040", VDD_GPU_SOC=2000, VDD_CPU_CV=600, VIN_SYS_5V0=1000) | ina3221("1-0041", VDDQ_VDD2_1V8AO=200),
        18,
    ),
    "Thor": (
        ina3221("2-0040", VDD_GPU=3000, VDD_CPU_SOC_MSS=2000, VIN_SYS_5V0=1000)
        | {"sys/bus/i2c/devices/2-0044/hwmon/hwmon5/name": "ina238"}
        | {"sys/bus/i2c/devices/2-0044/hwmon/hwmon5/power1_input": 42_500_000},
        42.5,
    ),
}
JETSON = {
    RELEASE: "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic",
    "proc/device-tree/model": "NVIDIA Jetson Orin Nano Developer Kit\0",
    "var/lib/nvpmodel/status": "pmode:0002 fmode:quiet",
    "etc/nvpmodel.conf": "# < POWER_MODEL ID=2 NAME=example >\n< POWER_MODEL ID=2 NAME=MAXN_SUPER >",
    f"{THERMAL}/thermal_zone0/temp": 61500,
    f"{THERMAL}/thermal_zone1/temp": -256000,
    f"{THERMAL}/thermal_zone2/temp": "",
    f"{THERMAL}/cooling_device0/type": "pwm-fan",
    f"{THERMAL}/cooling_device0/cur_state": 2,
    f"{THERMAL}/cooling_device1/type": "devfreq-17000000.gpu",
    f"{THERMAL}/cooling_device1/cur_state": 0,
    "sys/class/hwmon/hwmon3/oc3_event_cnt": 5,
}


def board_with(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    return Board(root)


@pytest.mark.parametrize("name", RAILS)
def test_bench_reports_the_modules_total_power_and_changes_nothing(toy_bundle, tmp_path, name):
    rails, watts = RAILS[name]
    board = board_with(tmp_path, JETSON | rails)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    result = benchmark(Detector(toy_bundle), [np.zeros((96, 96), np.uint8)], 0.1, "runtime", "device", board)
    power = result.power
    assert (power.watts, power.celsius, power.power_mode, power.throttling) == (watts, 61.5, "MAXN_SUPER", [])
    assert power.millijoules_per_frame == pytest.approx(1000 * watts / result.end_to_end.fps)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_throttling_is_named_and_unreadable_rails_come_from_jetson_stats(tmp_path, monkeypatch):
    class Service:
        power = property(lambda _: {"tot": {"power": 9500}})

        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

    module = types.SimpleNamespace(jtop=Service, JtopException=OSError, __spec__=object())
    monkeypatch.setitem(sys.modules, "jtop", module)
    with PowerMeter(board_with(tmp_path, JETSON | {f"{THERMAL}/cooling_device1/cur_state": 3})) as meter:
        board_with(tmp_path, {"sys/class/hwmon/hwmon3/oc3_event_cnt": 6})
    power = meter.summary(60, fps=100)
    assert (power.watts, power.throttling) == (9.5, ["devfreq-17000000.gpu", "over-current"])


def test_a_soak_reports_its_last_minute(monkeypatch):
    clock = [0.0]

    def slows_when_hot():
        clock[0] += 0.1 if clock[0] < 200 else 0.25

    monkeypatch.setattr(timing, "time", types.SimpleNamespace(perf_counter=lambda: clock[0]))
    result = timing.time_calls(slows_when_hot, seconds=300)
    assert (result.p50_ms, result.fps, result.runs) == pytest.approx((250, 4, 240), rel=0.01)


def test_a_model_with_history_is_timed_as_a_still_and_as_a_turning_camera(monkeypatch):
    class Blind(Backend):
        input = np.zeros((1, 3, 96, 96), np.float32)

        def infer(self):
            seen.append(self.input[0, 2].copy())  # where the background is known
            return np.zeros((1, 1, 96, 96), np.float32)

    def twenty_calls(call, _seconds):
        for _ in range(20):
            call()
        known.append(seen[-1])
        return timing.Timing(p50_ms=1, p99_ms=1, fps=1, runs=20)

    seen, known = [], []
    monkeypatch.setattr(timing, "time_calls", twenty_calls)
    predictor = Predictor(Blind(), Preprocessing(size=(96, 96), history=True), 0.5)
    assert timing.measure_speed(predictor, [demo_scene(seed, 96, 96)[0] for seed in (1, 2)], 1, False).worst_case
    forward, turning, still = known
    assert not forward.any() and still.min() == 1 and turning.min() < 0.5 < turning.mean()


def test_bench_times_bundles_and_checkpoints(edge, toy_bundle):
    for model, runtime in (([toy_bundle], "OpenVINO"), (["cfgmnet-edge", "--size", "48x48"], "PyTorch")):
        result = edge("bench", *model, "--duration", 0.1, "--json").json
        assert result["runtime"].startswith(runtime) and result["frame_size"] == [48, 48]
        assert 0 < result["forward"]["p50_ms"] <= result["forward"]["p99_ms"] and result["peak_memory_mb"] > 50


def doctor(board):
    return {finding.subject: finding for finding in examine(board)}


def test_doctor_names_the_board_and_the_fix_for_each_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(cuda, "_runtime", cuda._runtime.__wrapped__)
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    found = doctor(board_with(tmp_path, JETSON))
    assert "Orin Nano" in found["Board"].state and found["JetPack"][1:] == ("6.2 (L4T 36.4.3)", "")
    assert found["CUDA"].fix == "pip install '.[jetpack6]'" and "libnvinfer" in found["TensorRT"].fix
    assert found["Target cpu"].state.startswith("runs here")
    assert "JetPack 6.1" in doctor(board_with(tmp_path, {RELEASE: "# R35 (release), REVISION: 4.1"}))["JetPack"].fix
    assert "jetpack7" in doctor(board_with(tmp_path, {RELEASE: "# R39 (release), REVISION: 2.0"}))["CUDA"].fix


@pytest.mark.parametrize(
    ("module", "cause", "fix"),
    [
        ("raise ImportError('libnvdla_compiler.so: cannot open')", "libnvdla_compiler.so", "nvidia-l4t-dla-compiler"),
        ("import tensorrt_libs", "does not load: No module named 'tensorrt_libs'", "nvidia-jetpack"),
        ("__version__ = '8.6.2'", "8.6.2", "flash JetPack 6.1"),
    ],
)
def test_doctor_imports_tensorrt_and_shows_why_it_is_unusable(tmp_path, monkeypatch, module, cause, fix):
    board = board_with(tmp_path, JETSON | {"tensorrt.py": module})
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "tensorrt", None)  # so that the stand-in is forgotten afterwards
    del sys.modules["tensorrt"]
    monkeypatch.setattr(cuda, "gpu", lambda: cuda.Gpu("Orin", "8.7", 8, 8, "12.6"))
    found = doctor(board)
    assert cause in found["TensorRT"].state and fix in found["TensorRT"].fix
    assert cause in found["Target jetson-orin"].state


@pytest.mark.parametrize(("name", "fix"), [("InsufficientDriver", "nvidia-jetpack"), ("NoDevice", "video,render")])
def test_doctor_keeps_the_name_of_cudas_error(tmp_path, monkeypatch, name, fix):
    code = getattr(pytest.importorskip("cuda.bindings.runtime").cudaError_t, f"cudaError{name}")
    monkeypatch.setattr(cuda, "_runtime", lambda: types.SimpleNamespace(cudaGetDevice=lambda: (code, None)))
    found = doctor(board_with(tmp_path, JETSON))
    assert name in found["CUDA"].state and fix in found["CUDA"].fix and name in found["Target jetson-orin"].state


def test_doctor_points_an_arm_board_to_the_arm_target(tmp_path, monkeypatch):
    board = board_with(tmp_path, {"proc/device-tree/model": "Raspberry Pi 5 Model B"})
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    assert doctor(board)["Target arm"].state.startswith("cannot run here")
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    found = doctor(board)
    assert "Raspberry Pi 5" in found["Board"].state and "--target arm" in found["Board"].fix
    assert found["Target arm"].state.startswith("runs here, on ONNX Runtime")


def test_a_target_file_or_manifest_with_no_flags_gets_its_backends():
    earlier = {"precisions": ["int8"], "channel_multiple": 32}
    jetson, cpu = Target(backend="tensorrt", **earlier), Target(backend="openvino", **earlier)
    assert (jetson.float_precision, jetson.unsigned_activations, jetson.may_simulate) == ("fp16", False, True)
    assert (cpu.float_precision, cpu.unsigned_activations, cpu.may_simulate) == ("fp32", True, False)
    assert not Target(backend="tensorrt", may_simulate=False, **earlier).may_simulate


# ONNX Runtime has an integer kernel for the first convolution, and none for the second, whose output stays float.
TWO_CONVOLUTIONS = """<ir_version: 8, opset_import: ["" : 13]>
g (float[1, 1, 8, 8] x) => (float[1, 1, 8, 8] y)
    <float s = {0.1}, uint8 z = {0}, int8 zw = {0}, int8[1, 1, 1, 1] w = {5}, int8[1, 1, 1, 1] v = {3}> {
    xq = QuantizeLinear(x, s, z)  xd = DequantizeLinear(xq, s, z)  wd = DequantizeLinear(w, s, zw)
    [first] a = Conv(xd, wd)
    aq = QuantizeLinear(a, s, z)  ad = DequantizeLinear(aq, s, z)  vd = DequantizeLinear(v, s, zw)
    [second] y = Conv(ad, vd)
}"""


def test_onnx_runtime_tells_the_precision_that_each_layer_really_runs_in():
    graph = onnx.parser.parse_model(TWO_CONVOLUTIONS).SerializeToString()
    with OnnxRuntime(may_use_cuda=False).load(graph) as backend:
        assert backend.layer_precisions() == {"first": "int8", "second": "fp32"}


def test_onnxruntime_gpu_never_moves_a_layer_to_the_processor(monkeypatch):
    monkeypatch.setattr("onnxruntime.preload_dlls", lambda: None)
    runtime = OnnxRuntime()
    if runtime.uses_cuda:
        pytest.skip("needs a machine on which CUDA takes no layer")
    runtime.uses_cuda = True
    with pytest.warns(UserWarning, match="CUDA"), pytest.raises(EdgeError, match="fallback to CPU EP has been"):
        runtime.load(onnx.parser.parse_model(TWO_CONVOLUTIONS).SerializeToString())


@pytest.mark.parametrize(
    ("pythons", "chosen"),
    [
        ({"python3": (3, 15), "python3.14": (3, 14)}, "python3.14"),
        ({"python3": (3, 12), "python3.14": (3, 14)}, "python3.14"),
        ({"python3": (3, 12)}, "python3"),
        ({"python3": (3, 15)}, None),
        ({"python3": (3, 9)}, None),
    ],
)
def test_the_set_up_script_takes_a_python_that_every_library_has_a_build_for(tmp_path, pythons, chosen):
    for name, version in pythons.items():
        pose = f"import sys; sys.version_info, sys.executable = {version}, {name!r}; exec(sys.argv[2])"
        (tmp_path / name).write_text(f"#!{sys.executable}\n{pose}")
        (tmp_path / name).chmod(0o755)
    script = Path(__file__).parents[1] / "scripts/setup.sh"
    command = ["bash", "-c", 'set -euo pipefail; source "$0"; PATH=$1; desktop_python', script, tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.stdout.strip() or None, result.returncode) == (chosen, 0 if chosen else 1)
    assert ("Install Python 3.14" in result.stderr) == (chosen is None)


@pytest.mark.slow
def test_the_set_up_script_makes_a_venv_with_pip_where_python_has_no_ensurepip(tmp_path):
    (tmp_path / "ensurepip.py").write_text("raise ImportError")
    script = Path(__file__).parents[1] / "scripts/setup.sh"
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    command = 'set -euo pipefail; source "$0"; venv=$1; make_venv "$2"; "$venv/bin/pip" --version'
    assert str(tmp_path) in subprocess.check_output(
        ["bash", "-c", command, script, tmp_path / "venv", sys.executable], env=environment, text=True
    )


@pytest.mark.slow
def test_the_device_install_is_small_and_verifies_runs_and_benches(device_python, bundle, demo_data):
    def on_device(*arguments, code=0):
        result = subprocess.run([device_python, *arguments], capture_output=True, text=True, cwd=bundle)
        assert result.returncode == code, result.stderr
        return result

    facts = "import sys, numpy, importlib.util as u; print(sys.version[:4], numpy.__version__[:4], "
    assert on_device("-c", facts + "any(map(u.find_spec, ('torch', 'nncf', 'onnx'))))").stdout == "3.10 1.26 False\n"
    assert json.loads(on_device("-m", "edge", "verify", ".", "--json").stdout)["status"] == "verified"
    assert len(on_device("-m", "edge", "run", ".", demo_data / "images").stdout.splitlines()) == 56
    assert "FPS" in on_device("-m", "edge", "bench", ".", "--duration", "0.1").stdout
    assert "pip install '.[build]'" in on_device("-m", "edge", "build", "--target", "cpu", code=2).stderr
