"""The `arm` target with the real aarch64 wheels, under QEMU. That shows results and precisions, and never speed."""

import json
import os
import subprocess
import tarfile

import pytest

from edge.data.demo import write_demo
from edge.deploy.wheels import PROBE
from edge.pipeline import baselines


@pytest.mark.slow
def test_an_archive_installs_verifies_in_int8_and_detects_on_arm(edge, tmp_path, monkeypatch):
    python = os.environ.get("EDGE_TEST_ARM_PYTHON") or pytest.skip("EDGE_TEST_ARM_PYTHON is unset: see .ci/arm-python")
    monkeypatch.setattr(baselines, "MOST_VIEWS", 12)  # Each view takes four seconds in the emulator.
    data, bundle, root = write_demo(tmp_path / "scenes", (8, 3, 4), (96, 96)), tmp_path / "bundle", tmp_path / "edge"
    built = edge("build", "--target", "arm", "--precision", "int8", "--data", data, "--out", bundle, "--json").json
    assert built["status"] == "simulated"

    def on_arm(*command):
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    edge("deploy", bundle, "--archive", tmp_path / "stick.tar", "--platform", on_arm(python, "-c", PROBE).strip())
    with tarfile.open(tmp_path / "stick.tar") as archive:
        archive.extractall(tmp_path, filter="data")
    on_arm(python, tmp_path / "edge-release/install.py", root)

    report = json.loads((root / "current/report.json").read_text())
    assert (report["status"], report["precision"]) == ("verified", "int8") and report["runtime"].startswith("ONNX")
    float_layers = {name for name, precision in report["layers"].items() if precision != "int8"}
    assert float_layers <= set(report["float_layers"])
    # With so few tune frames the search may leave some layers in float, but every other one is really INT8.
    assert len(report["layers"]) - len(float_layers) >= 8

    line = json.loads(on_arm(root / "current/edge", "run", root / "current", data / "images/scene3.png"))
    assert line["detections"]
