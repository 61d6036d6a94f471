"""Cameras, against a stand-in driver below the real OpenCV, with this machine's libraries and with JetPack 6's."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from running import read_until, started

DEVICE = "/dev/video77"
SPOT = 50, 40
# This prints the first frame's rate and pixels, or why there is none.
READ_ONE_FRAME = """
import sys, numpy
from edge.errors import EdgeError
from edge.stream.camera import camera_captures
try:
    capture = next(camera_captures(sys.argv[1], tuple(map(int, sys.argv[3:])) or None))
    numpy.savez(sys.argv[2], pixels=capture.pixels, fps=capture.fps)
except EdgeError as error:
    sys.exit(str(error))
"""


def counts(width, height):
    rows, columns = np.mgrid[:height, :width]
    spot = 600 * np.exp(-((columns - SPOT[0]) ** 2 + (rows - SPOT[1]) ** 2) / 3)
    return (np.random.default_rng(0).normal(8000, 5, (height, width)) + spot).astype("<u2")


def with_telemetry(picture, rows=2):
    return np.vstack([picture, np.random.default_rng(1).integers(0, 65536, (rows, picture.shape[1]), np.uint16)])


def yuyv(width, height):
    return np.full((height, width), 0x8000 + 126, "<u2")


class Camera:
    def __init__(self, folder, library, python):
        self.folder, self.python = folder, python
        self.environment = os.environ | {"LD_PRELOAD": str(library), "CAMERA_FOLDER": str(folder)}

    def offer(self, *modes, padding=0):
        lines = []
        for number, (fourcc, words) in enumerate(modes):
            np.pad(words, ((0, 0), (0, padding))).tofile(self.folder / f"{number}.raw")
            lines.append(f"{fourcc} {words.shape[1]} {words.shape[0]} {2 * (words.shape[1] + padding)}\n")
        (self.folder / "modes.txt").write_text("".join(lines))

    def read(self, *size):
        """Returns the frame, or the error's text."""
        command = [self.python, "-c", READ_ONE_FRAME, DEVICE, self.folder / "frame.npz", *map(str, size)]
        done = subprocess.run(
            command, env=self.environment, cwd=self.folder, capture_output=True, text=True, timeout=60
        )
        return done.stderr if done.returncode else dict(np.load(self.folder / "frame.npz"))

    def run(self, bundle, *options):
        return started(bundle, DEVICE, *options, python=self.python, env=self.environment, cwd=self.folder)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("gcc"):
        pytest.skip("the stand-in camera is built with gcc")
    path = tmp_path_factory.mktemp("driver") / "camera.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", path, Path(__file__).with_name("v4l2_camera.c")], check=True)
    return path


@pytest.fixture(params=["here", pytest.param("jetpack6", marks=pytest.mark.slow)])
def camera(request, library, tmp_path):
    python = sys.executable if request.param == "here" else request.getfixturevalue("device_python")
    return Camera(tmp_path, library, python)


def test_a_thermal_core_gives_its_counts_in_the_mode_without_telemetry(camera):
    picture = counts(160, 120)
    camera.offer(("YUYV", yuyv(160, 120)), ("Y16_", with_telemetry(picture)), ("Y16_", picture))
    frame = camera.read()
    np.testing.assert_array_equal(frame["pixels"], picture, strict=True)
    assert frame["fps"] == 9
    np.testing.assert_array_equal(camera.read(160, 122)["pixels"], with_telemetry(picture))
    assert "Give --camera-size one of: 160x120, 160x122." in camera.read(640, 512)


@pytest.mark.parametrize("fourcc", ["Y16_", "Y12_"])
def test_padded_rows_are_cut_back_or_refused_but_never_sheared(camera, fourcc):
    camera.offer((fourcc, counts(80, 60)), padding=16)
    if camera.python == sys.executable and not cv2.__version__.startswith("4.11."):
        assert "pads its rows" in camera.read()
    else:
        np.testing.assert_array_equal(camera.read()["pixels"], counts(80, 60), strict=True)


def test_a_camera_with_no_y16_gives_one_picture_in_its_own_format(camera):
    camera.offer(("YUYV", yuyv(256, 384)), ("YUYV", yuyv(256, 192)))
    np.testing.assert_array_equal(camera.read()["pixels"], np.full((192, 256, 3), 128, np.uint8), strict=True)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("missing", "does not exist"), ("busy", "is busy"), ("forbidden", "-aG video"), ("metadata", "is a metadata")],
)
def test_a_camera_that_cannot_be_opened_says_why(camera, fault, cause):
    camera.offer(("Y16_", counts(80, 60)))
    (camera.folder / fault).touch()
    assert cause in camera.read()


@pytest.mark.slow
def test_a_late_camera_is_named_once_and_then_tracked_and_cropped(camera, toy_bundle, tmp_path):
    camera.offer(("Y16_", with_telemetry(counts(160, 120))))
    (camera.folder / "missing").touch()
    bundle = shutil.copytree(toy_bundle, tmp_path / "bundle")
    with camera.run(bundle, "--crop", "10,0,150,120", "--masks", tmp_path / "masks") as process:
        assert read_until(process, bool)[0]["state"] == "no_signal"
        time.sleep(0.6)  # The camera is tried at least once more.
        (camera.folder / "missing").unlink()
        line = read_until(process, lambda line: line["tracks"])[-1]
        process.terminate()
        assert process.communicate()[1].count(b"/dev/video77 does not exist") == 1
    assert [(round(track["x"]), round(track["y"])) for track in line["tracks"]] == [(SPOT[0] - 10, SPOT[1])]
    assert cv2.imread(line["mask"], cv2.IMREAD_UNCHANGED).shape == (120, 150)
