import json
import os
import signal
import subprocess
import sys
import time
import tracemalloc

import cv2
import numpy as np
import pytest
from rtsp_camera import Camera

from edge.data.demo import demo_scene
from edge.data.raw import RawFormat
from edge.data.video import read_video
from edge.stream import live
from edge.stream.ignore import Ignored
from edge.stream.run import run
from edge.stream.sources import Sources

FRAME, TRUTH = demo_scene(3, 96, 96)


def write_video(path, count, codec="mp4v"):
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 25, (96, 96), isColor=False)
    for number in range(count):
        video.write(np.roll(FRAME, number % 2, 0))
    video.release()
    return path


@pytest.fixture
def picture(tmp_path):
    (tmp_path / "in").mkdir()
    cv2.imwrite(str(tmp_path / "in/a.png"), FRAME)
    return tmp_path / "in/a.png"


@pytest.fixture
def start(built_bundle):
    processes = []

    def launch(*arguments):
        command = [sys.executable, "-m", "edge", "run", built_bundle, *arguments]
        processes.append(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        )
        return processes[-1]

    yield launch
    for process in processes:
        process.kill()


def read_until(process, wanted):
    lines, deadline = [], time.monotonic() + 60
    while not lines or not wanted(lines[-1]):
        assert time.monotonic() < deadline, lines[-5:]
        lines.append(json.loads(process.stdout.readline()))
    return lines


def test_a_line_describes_its_mask(edge, built_bundle, picture, tmp_path):
    (line,) = edge("run", built_bundle, picture, "--masks", tmp_path / "masks", "--overlay", tmp_path / "o.png").lines
    mask = cv2.imread(str(tmp_path / "masks/a.png"), cv2.IMREAD_UNCHANGED)
    assert (line["source"], line["frame"]) == (str(picture), 0) and set(np.unique(mask)) == {0, 255}
    assert sum(detection["area"] for detection in line["detections"]) == np.count_nonzero(mask)
    assert list(line["detections"][0]) == ["x", "y", "box", "area", "score"]
    assert all(TRUTH[round(d["y"]), round(d["x"])] for d in line["detections"])
    overlay = cv2.imread(str(tmp_path / "o.png"))
    assert (overlay[..., 0] != overlay[..., 2]).sum() > 50


def test_a_bad_file_is_named_and_skipped(edge, built_bundle, picture):
    for name, content in {"0.png": b"junk", "b.mp4": b"junk", "c.png": picture.read_bytes(), "Thumbs.db": b""}.items():
        picture.with_name(name).write_bytes(content)
    result = edge("run", built_bundle, picture.parent, picture.with_name("absent.png"), code=2)
    assert [line["source"][-5:] for line in result.lines] == ["a.png", "c.png"]
    assert all(name in result.err for name in ("0.png", "b.mp4", "absent.png")) and "Thumbs" not in result.err


def test_inputs_with_one_stem_get_a_mask_each(edge, built_bundle, picture, tmp_path):
    cv2.imwrite(str(picture.with_name("A.bmp")), np.zeros((40, 40), np.uint8))
    write_video(picture.with_name("a.mp4"), 2)
    masks = [line["mask"] for line in edge("run", built_bundle, picture.parent, "--masks", tmp_path / "m").lines]
    assert len({mask.lower() for mask in masks}) == len(list((tmp_path / "m").rglob("*.png"))) == 4


def test_existing_masks_need_overwrite_and_inputs_are_never_replaced(edge, built_bundle, picture):
    command, before = ["run", built_bundle, picture.parent, "--masks"], picture.read_bytes()
    edge(*command, picture.parent / "masks")
    assert "--overwrite" in edge(*command, picture.parent / "masks", code=2).error
    assert len(edge(*command, picture.parent / "masks", "--overwrite").lines) == 1
    assert "one of the inputs" in edge(*command, picture.parent, "--overwrite", code=2).error
    assert picture.read_bytes() == before


def test_ignored_regions_and_masks_hide_detections(edge, built_bundle, picture, tmp_path):
    first, *others = edge("run", built_bundle, picture).lines[0]["detections"]
    cv2.imwrite(str(tmp_path / "all.png"), np.full((48, 48), 255, np.uint8))
    assert (
        edge("run", built_bundle, picture, "--ignore", ",".join(map(str, first["box"]))).lines[0]["detections"]
        == others
    )
    assert edge("run", built_bundle, picture, "--ignore", tmp_path / "all.png").lines[0]["detections"] == []


def test_a_huge_picture_is_refused_before_it_is_decoded(start, tmp_path):
    cv2.imwrite(str(tmp_path / "huge.png"), np.zeros((8200, 8200), np.uint8))
    process = start(tmp_path / "huge.png")
    assert b"huge.png is too large" in process.communicate()[1] and process.returncode == 2


def test_a_pipe_loses_no_frame_and_tells_flat_frozen_and_silent_apart(start):
    process, deep = start("-", "--raw", "96x96:u16"), FRAME * np.uint16(20) + np.uint16(3000)

    def send(frame):
        process.stdin.write(frame.tobytes())
        process.stdin.flush()
        return read_until(process, lambda line: line["frame"] is not None)[-1]

    assert read_until(process, bool)[0]["state"] == "no_signal"
    seen = send(deep)
    assert (seen["state"], seen["dropped"], bool(seen["detections"])) == ("ok", 0, True)
    read_until(process, lambda line: line["state"] == "no_signal")
    assert [send(frame)["state"] for frame in (deep, 0 * deep + 7000, deep + 1)] == ["frozen", "flat", "ok"]
    out, _ = process.communicate(deep.tobytes() * 200)
    assert [json.loads(line)["frame"] for line in out.splitlines()] == list(range(4, 204)) and process.returncode == 0


def test_a_slow_engine_gets_the_newest_frame_and_the_count_dropped():
    frames = live.LiveSource(
        "camera", "camera", lambda: (time.sleep(0.002) or FRAME for _ in range(60)), False, True
    ).frames()
    seen = [(frame.index, frame.live["dropped"], time.sleep(0.05)) for frame in frames]
    assert seen[-1][0] == 59 and len(seen) < 30 and len(seen) + sum(dropped for _, dropped, _ in seen) == 60


def test_an_rtsp_camera_is_followed_through_an_outage_and_its_password_never_shown(start, tmp_path):
    with Camera(write_video(tmp_path / "clip.ts", 200).read_bytes(), 1.5, "admin:s3cret") as camera:
        process = start(f"rtsp://admin:s3cret@127.0.0.1:{camera.server_address[1]}/live")
        lines = read_until(process, lambda line: line["detections"])
        camera.is_on = False
        lines += read_until(process, lambda line: line["state"] == "no_signal")
        camera.is_on, plays = True, camera.plays
        lines += read_until(process, lambda line: line["detections"] and camera.plays > plays)
        process.terminate()
        rest = b"".join(process.communicate()).decode()
        camera.shutdown()
    assert "s3cret" not in json.dumps(lines) + rest and process.returncode == 143
    assert lines[-1]["state"] == "ok" and lines[-1]["time"] > lines[0]["time"]


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://me:s3c@r/et@camera/live",
        "http://camera/video?user=me&pwd=s3cret",
        "http://camera/video?pwd=a@s3cret",
        "rtsp://camera/user=me_password=s3cret_channel=1",
    ],
)
def test_passwords_are_hidden_wherever_a_url_carries_them(url):
    assert "s3c" not in live.redacted(url) and "et" not in live.redacted(url)


def test_a_camera_is_asked_for_y16_and_left_unconverted(monkeypatch):
    class Core:
        def __init__(self, _device, api):
            self.settings, self.frames = {"api": api}, [FRAME * np.uint16(30), None]
            self.set, self.get, self.release = self.settings.__setitem__, self.settings.get, self.frames.clear

        def read(self):
            assert self.settings["api"] == cv2.CAP_V4L2 and self.settings[cv2.CAP_PROP_CONVERT_RGB] == 0
            return True, self.frames.pop(0)

    monkeypatch.setattr(cv2, "VideoCapture", Core)
    assert [frame.dtype for frame in live.capture_frames("/dev/video0")] == [np.uint16]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_whole_lines_and_a_playable_overlay(start, tmp_path, stop):
    process = start(write_video(tmp_path / "long.mp4", 3000), "--overlay", tmp_path / "overlay.mp4")
    lines = read_until(process, lambda line: line["frame"] == 20)
    process.send_signal(stop)
    lines += [json.loads(line) for line in process.stdout]
    assert process.wait() == 128 + stop and len(lines) == len(list(read_video(tmp_path / "overlay.mp4"))) < 3000


def test_memory_stays_flat_over_100_000_frames(tmp_path, monkeypatch):
    from edge.runtime.predictor import Result

    with (tmp_path / "long.raw").open("wb") as file:
        file.truncate(100_000 * 32 * 32)
    sizes, empty = [], Result(np.zeros((32, 32), bool), [], np.zeros((32, 32), np.float32))
    counter = iter(range(100_000))

    def predictor(*_):
        if next(counter) % 10_000 == 5000:
            sizes.append(tracemalloc.get_traced_memory()[0])
        return empty

    with open(os.devnull, "w") as sink:  # noqa: PTH123
        monkeypatch.setattr(sys, "stdout", sink)
        tracemalloc.start()
        run(
            predictor,
            Sources([str(tmp_path / "long.raw")], RawFormat.parse("32x32:u8"), False),
            Ignored([]),
            None,
            None,
            False,
        )
        tracemalloc.stop()
    assert len(sizes) == 10 and max(sizes) - sizes[0] < 200_000


@pytest.mark.parametrize(("clip", "share"), [("IR_DRONE_001", 0.95), ("IR_BIRD_002", 0.5)])
def test_the_drone_and_the_bird_are_followed(edge, sirst_bundle, real_data, clip, share):
    lines = edge("run", sirst_bundle, real_data / f"thermal_video/{clip}.mp4").lines
    track = np.array([(line["frame"], d["x"], d["y"]) for line in lines for d in line["detections"]])
    steps = np.diff(track, axis=0)
    assert len(track) > share * len(lines) and (np.hypot(steps[:, 1], steps[:, 2]) <= 6 * steps[:, 0]).all()


def test_the_real_deep_frames_run(edge, sirst_bundle, real_data):
    lines = edge("run", sirst_bundle, real_data / "thermal16").lines
    assert len(lines) == 7 and max(len(line["detections"]) for line in lines) < 10


def test_a_video_that_breaks_off_is_named(edge, built_bundle, tmp_path):
    video = write_video(tmp_path / "cut.avi", 60, "MJPG")
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    assert "of 60 frames" in edge("run", built_bundle, video, code=2).error
