import gc
import io
import json
import os
import resource
import shutil
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from rtsp_camera import Camera
from running import read_until, started
from toy_models import edit_manifest
from video_files import write_video

from edge import Detector
from edge.data.demo import demo_clip, demo_scene
from edge.data.raw import RawFormat
from edge.data.video import read_video
from edge.stream.live import Capture, LiveSource
from edge.stream.network import redacted
from edge.stream.outputs import Outputs
from edge.stream.overlay import GREEN
from edge.stream.regions import Ignored
from edge.stream.run import run
from edge.stream.sources import Reading, Sources

FRAME, TRUTH = demo_scene(3, 96, 96)


def flight(count, y=20):
    """One spot that crosses the frame at two pixels a frame."""
    rows, columns = np.mgrid[:64, :64]
    spots = [np.exp(-((columns - 10 - 2 * (n % 22)) ** 2 + (rows - y) ** 2) / 3) for n in range(count)]
    return [(80 + 120 * spot).astype(np.uint8) for spot in spots]


@pytest.fixture
def picture(tmp_path):
    (tmp_path / "in").mkdir()
    cv2.imwrite(str(tmp_path / "in/a.png"), FRAME)
    return tmp_path / "in/a.png"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_line_describes_its_mask(edge, toy_bundle, picture, tmp_path):
    (line,) = edge("run", toy_bundle, picture, "--masks", tmp_path / "masks", "--overlay", tmp_path / "o.png").lines
    mask = cv2.imread(str(tmp_path / "masks/a.png"), cv2.IMREAD_UNCHANGED)
    assert list(line) == ["source", "frame", "detections", "mask"]
    assert (line["source"], line["frame"]) == (str(picture), 0) and set(np.unique(mask)) == {0, 255}
    assert sum(detection["area"] for detection in line["detections"]) == np.count_nonzero(mask)
    assert list(line["detections"][0]) == ["x", "y", "box", "area", "score"]
    assert all(TRUTH[round(d["y"]), round(d["x"])] for d in line["detections"])
    overlay = cv2.imread(str(tmp_path / "o.png"))
    assert (overlay[..., 0] != overlay[..., 2]).sum() > 50


def test_a_bad_file_is_named_and_skipped(edge, toy_bundle, picture):
    files = {"0\x1b[2J.png": b"junk", "b.mp4": b"junk", "c.png": picture.read_bytes(), "Thumbs.db": b""}
    for name, content in files.items():
        picture.with_name(name).write_bytes(content)
    result = edge("run", toy_bundle, picture.parent, picture.with_name("absent.png"), code=2)
    assert [line["source"][-5:] for line in result.lines] == ["a.png", "c.png"]
    assert all(name in result.err for name in ("0\\x1b[2J.png", "b.mp4", "absent.png")) and "Thumbs" not in result.err


def test_a_video_that_breaks_off_gives_the_frames_that_it_has_and_is_named(edge, toy_bundle, tmp_path):
    video = write_video(tmp_path / "cut.avi", [FRAME] * 60, "mjpeg", "yuvj420p")
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    result = edge("run", toy_bundle, video, code=2)
    assert "of 60 frames" in result.error and 20 < len(result.lines) < 35


def test_inputs_with_one_stem_get_a_mask_each(edge, toy_bundle, picture, tmp_path):
    for name in ("A.bmp", "a-2.png", "a.tif"):
        cv2.imwrite(str(picture.with_name(name)), np.zeros((40, 40), np.uint8))
    write_video(picture.with_name("a.mp4"), flight(2))
    masks = [line["mask"] for line in edge("run", toy_bundle, picture.parent, "--masks", tmp_path / "m").lines]
    assert len({mask.lower() for mask in masks}) == len(list((tmp_path / "m").rglob("*.png"))) == 6


@pytest.mark.parametrize("output", [("--masks", "masks"), ("--overlay", "seen"), ("--overlay", "seen.mp4")])
def test_earlier_results_need_overwrite_and_are_not_taken_for_frames(edge, toy_bundle, picture, output):
    write_video(picture.with_name("b.mp4"), flight(2))
    command = ["run", toy_bundle, picture.parent, output[0], picture.parent / output[1]]
    first = edge(*command).lines
    assert "--overwrite" in edge(*command, code=2).error
    assert edge(*command, "--overwrite").lines == first and len(first) == 3


@pytest.mark.parametrize(
    "arguments",
    [
        "in --masks in",
        "in --masks in/night",
        "in --overlay in/night",
        "in --overlay in/night/a.png",
        "in --overlay in/night/clip.mp4",
        "in/a.png in/night --masks in/night",
        "in --masks link",
        "in/a.png --masks other --ignore other/a.png",
    ],
)
def test_an_input_is_never_replaced(edge, toy_bundle, picture, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    for folder in ("in/night", "other"):
        Path(folder).mkdir()
        shutil.copy(picture, folder)
    write_video(Path("in/night/clip.mp4"), flight(2))
    Path("link").symlink_to("in/night")
    before = contents(tmp_path)
    assert "one of the inputs" in edge("run", toy_bundle, *arguments.split(), "--overwrite", code=2).error
    assert contents(tmp_path) == before


@contextmanager
def files_of_at_most(length):
    """Writing fails as it does on a full disk, with no need to mount one."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (length, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("room", [0, 0.5, 0.999])
@pytest.mark.parametrize("output", ["--masks m", "--overlay o.mp4", "--overlay o.avi", "--overlay o.mkv"])
def test_a_full_disk_is_an_error_that_leaves_earlier_results_whole(edge, toy_bundle, tmp_path, output, room):
    np.save(tmp_path / "stack.npy", flight(5))
    option, name = output.split()
    command = ["run", toy_bundle, tmp_path / "stack.npy", option, tmp_path / "out" / name, "--overwrite"]
    edge(*command)
    before = contents(tmp_path / "out")
    with files_of_at_most(int(room * min(map(len, before.values())))):
        result = edge(*command, code=2)
    assert name in result.error and "cannot be written" in result.error and contents(tmp_path / "out") == before


def test_ignored_regions_and_masks_hide_detections(edge, toy_bundle, tmp_path):
    cv2.imwrite(str(tmp_path / "two.png"), np.maximum(flight(1, y=15)[0], flight(1, y=45)[0]))
    cv2.imwrite(str(tmp_path / "all.png"), np.full((48, 48), 255, np.uint8))

    def rows(*options):
        return [hit["y"] for hit in edge("run", toy_bundle, tmp_path / "two.png", *options).lines[0]["detections"]]

    assert (rows(), rows("--ignore", "0,0,64,30"), rows("--ignore", tmp_path / "all.png")) == ([15, 45], [45], [])
    assert rows("--crop", "0,30,64,34") == [15]
    assert "which is 64x64" in edge("run", toy_bundle, tmp_path / "two.png", "--crop", "0,30,64,35", code=2).error


def test_a_threshold_and_a_least_area_need_no_rebuild_and_are_said_to_be_ungated(edge, toy_bundle, tmp_path):
    np.save(tmp_path / "stack.npy", flight(3))
    plain, strict, large = (
        edge("run", toy_bundle, tmp_path / "stack.npy", *options)
        for options in ((), ("--threshold", 0.999), ("--min-area", 50))
    )
    assert plain.lines[0]["detections"][0]["area"] > strict.lines[0]["detections"][0]["area"]
    assert not any(line["detections"] for line in large.lines)
    assert [result.err.count("not gated") for result in (plain, strict, large)] == [0, 1, 1]


def test_each_video_has_its_own_seconds_and_tracks(edge, toy_bundle, tmp_path):
    kept = [*range(10), *range(13, 20)]
    video = write_video(tmp_path / "a.mkv", [flight(20)[n] for n in kept], "ffv1", "gray", stamps=kept)
    lines = edge("run", toy_bundle, video, video).lines
    assert lines[:17] == lines[17:] and [line["seconds"] for line in lines[:17]] == [n / 25 for n in kept]
    assert lines[0]["tracks"] == [] and {track["id"] for line in lines for track in line["tracks"]} == {1}
    (track,) = lines[-1]["tracks"]
    assert list(track) == ["id", "x", "y", "vx", "vy", "box", "score", "moving"] and track["moving"]
    assert (track["x"], track["y"], track["vx"], track["vy"]) == pytest.approx((48, 20, 50, 0), abs=3)


def test_a_folder_is_tracked_only_as_a_sequence(edge, toy_bundle, tmp_path):
    for folder in ("day", "night"):
        (tmp_path / "in" / folder).mkdir(parents=True)
        for number, frame in enumerate(flight(12)):
            cv2.imwrite(str(tmp_path / f"in/{folder}/{number}.png"), frame)
    assert not any("tracks" in line for line in edge("run", toy_bundle, tmp_path / "in").lines)
    lines = edge("run", toy_bundle, tmp_path / "in", "--sequence", "--fps", 10, "--overlay", tmp_path / "seen").lines
    assert [line["frame"] for line in lines] == 2 * list(range(12)) and lines[12]["tracks"] == []
    assert lines[-1]["seconds"] == 1.1 and lines[-1]["tracks"][0]["vx"] == pytest.approx(20, abs=2)
    assert sorted(path.name for path in (tmp_path / "seen").iterdir()) == ["day.mp4", "night.mp4"]


def test_an_overlay_is_h264_for_browsers_and_shows_the_trail(edge, toy_bundle, tmp_path):
    np.save(tmp_path / "odd.npy", np.array(flight(20, y=40))[:, :61, :63, None])
    edge("run", toy_bundle, tmp_path / "odd.npy", "--overlay", tmp_path / "seen.mp4")
    with av.open(str(tmp_path / "seen.mp4")) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
    content, frames = (tmp_path / "seen.mp4").read_bytes(), list(read_video(tmp_path / "seen.mp4"))
    assert content.index(b"moov") < content.index(b"mdat") and len(frames) == 20
    assert (frames[-1][40, 20:36].argmax(axis=1) == np.argmax(GREEN)).all() and frames[-1][40, 20:36, 1].min() > 150


@pytest.mark.slow
def test_a_checkpoint_tracks_the_demo_clip_with_no_build(edge, tmp_path):
    result = edge("run", "cfgmnet-edge", "demo", "--overlay", tmp_path / "seen.mp4")
    *_, (_, truth) = demo_clip()
    centres = sorted((box.top + box.height / 2, box.left + box.width / 2) for box in truth.boxes)
    tracks = sorted((track["y"], track["x"]) for track in result.lines[-1]["tracks"])
    np.testing.assert_allclose(tracks, centres, atol=3)
    assert "not been gated" in result.err and len(list(read_video(tmp_path / "seen.mp4"))) == len(result.lines)


def test_a_jetson_bundle_is_simulated_on_a_desktop_but_never_on_a_jetson(
    edge, toy_bundle, picture, tmp_path, monkeypatch
):
    bundle = shutil.copytree(toy_bundle, tmp_path / "jetson")
    target = {"backend": "tensorrt", "compute_capabilities": ["0.0"]}
    edit_manifest(bundle, lambda manifest: manifest["target"].update(target))
    result = edge("run", bundle, picture)
    assert "simulated" in result.err and result.lines[0]["simulated"] is True and result.lines[0]["detections"]
    monkeypatch.setattr("edge.device.board.Board.l4t", lambda _: "36.4.3")
    assert "GPU" in edge("run", bundle, picture, code=2).error


@pytest.mark.slow
def test_a_huge_picture_is_refused_before_it_is_decoded(toy_bundle, tmp_path):
    cv2.imwrite(str(tmp_path / "huge.png"), np.zeros((8200, 8200), np.uint8))
    with started(toy_bundle, tmp_path / "huge.png") as process:
        assert b"huge.png is too large" in process.communicate()[1] and process.returncode == 2


@pytest.mark.slow
def test_a_pipe_loses_no_frame_and_tells_flat_frozen_and_silent_apart(toy_bundle):
    counts = FRAME * np.uint16(20) + np.uint16(3000)
    with started(toy_bundle, "-", "--raw", "96x96:u16") as process:

        def send(frame):
            process.stdin.write(frame.tobytes())
            process.stdin.flush()
            return read_until(process, lambda line: line["frame"] is not None)[-1]

        assert read_until(process, bool)[0]["state"] == "no_signal"
        seen = send(counts)
        assert (seen["state"], seen["dropped"], bool(seen["detections"])) == ("ok", 0, True)
        read_until(process, lambda line: line["state"] == "no_signal")
        assert [send(frame)["state"] for frame in (counts, 0 * counts + 7000, counts + 1)] == ["frozen", "flat", "ok"]
        lines = [json.loads(line) for line in process.communicate(counts.tobytes() * 200)[0].splitlines()]
    assert [line["frame"] for line in lines] == list(range(4, 204)) and lines[-1]["tracks"] and process.returncode == 0


def test_a_slow_engine_gets_the_newest_frame_and_the_count_dropped():
    def connect():
        for number in range(60):
            time.sleep(0.002)
            yield Capture(FRAME, number / 30)

    seen = []
    for frame in LiveSource("camera", "camera", connect, reconnects=False, drops=True).frames():
        seen.append(frame)
        time.sleep(0.05)
    assert seen[-1].index == 59 and len(seen) < 30 and sum(1 + frame.live["dropped"] for frame in seen) == 60
    assert seen[-1].seconds - seen[0].seconds == pytest.approx((59 - seen[0].index) / 30)


@pytest.mark.slow
def test_an_rtsp_camera_is_followed_through_an_outage_and_its_password_never_shown(toy_bundle, tmp_path):
    clip = write_video(tmp_path / "clip.ts", flight(200), options={"g": "10"}).read_bytes()
    with Camera(clip, 1.5, "admin:s3cret") as camera:
        address = f"127.0.0.1:{camera.server_address[1]}/live"
        with started(toy_bundle, f"rtsp://admin:s3cret@{address}") as process:
            lines = read_until(process, lambda line: line["detections"])
            camera.is_on = False
            lines += read_until(process, lambda line: line["state"] == "no_signal")
            camera.is_on, plays = True, camera.plays
            lines += read_until(process, lambda line: line["detections"] and camera.plays > plays)
            process.terminate()
            rest = b"".join(process.communicate()).decode()
        camera.shutdown()
    assert "s3cret" not in json.dumps(lines) + rest and process.returncode == 143
    assert f"rtsp://{address} cannot be read" in rest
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
    assert "s3c" not in redacted(url) and "et" not in redacted(url)


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_whole_lines_and_a_playable_overlay(toy_bundle, tmp_path, stop):
    np.save(tmp_path / "long.npy", flight(20) * 150)
    with started(toy_bundle, tmp_path / "long.npy", "--overlay", tmp_path / "overlay.mp4") as process:
        lines = read_until(process, lambda line: line["frame"] == 20)
        process.send_signal(stop)
        lines += [json.loads(line) for line in process.stdout]
        assert process.wait() == 128 + stop
    assert len(lines) == len(list(read_video(tmp_path / "overlay.mp4"))) < 3000


class MemoryWatcher(io.TextIOBase):
    """Stands in for stdout. At the given lines, it notes the resident bytes and the number of Python's objects."""

    def __init__(self, *lines):
        self.watched, self.used, self.count, self.last_line = lines, [], 0, ""

    def write(self, line):
        self.count, self.last_line = self.count + 1, line
        if self.count in self.watched:
            gc.collect()
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            self.used.append((pages * os.sysconf("SC_PAGE_SIZE"), sys.getallocatedblocks()))


@pytest.mark.slow
def test_memory_stays_flat_while_the_real_engine_tracks_and_draws(built_bundle, tmp_path, monkeypatch):
    np.array([flight(22, y) for y in (12, 50, 30)] * 22).tofile(tmp_path / "long.raw")
    sources = Sources([str(tmp_path / "long.raw")], Reading(RawFormat.parse("64x64:u8")))
    detector, watcher = Detector(built_bundle), MemoryWatcher(*range(330, 1387, 132))
    monkeypatch.setattr(sys, "stdout", watcher)
    run(detector, sources, Ignored(), Outputs(overlay=tmp_path / "seen.mp4"))
    assert json.loads(watcher.last_line)["tracks"]
    # Keeping one frame, or one Python object, for each line would exceed these bounds.
    # A leak shows in every stretch, while an allocator may take a large block in any one of them.
    resident, objects = np.median(np.diff(watcher.used, axis=0), axis=0) / 132
    assert resident < 64 * 64 / 2 and objects < 0.25


@pytest.mark.slow
@pytest.mark.parametrize(("clip", "share"), [("IR_DRONE_001", 0.9), ("IR_BIRD_002", 0.5)])
def test_the_drone_and_the_bird_are_each_one_track(edge, sirst_bundle, real_data, clip, share):
    lines = edge("run", sirst_bundle, real_data / f"thermal_video/{clip}.mp4").lines
    frames_of_each_id = np.bincount([track["id"] for line in lines for track in line["tracks"]], minlength=1)
    assert frames_of_each_id.max() > share * len(lines)


@pytest.mark.slow
def test_a_spot_planted_in_the_real_16_bit_street_is_found_in_every_frame(edge, sirst_bundle, real_data, tmp_path):
    rows, columns = np.mgrid[:512, :640]
    spot = 900 * np.exp(-((columns - 290) ** 2 + (rows - 90) ** 2) / 3)
    paths = sorted((real_data / "thermal16/street").glob("*.tiff"))
    for path in paths:
        cv2.imwrite(str(tmp_path / path.name), cv2.imread(str(path), cv2.IMREAD_UNCHANGED) + spot.astype(np.uint16))
    lines = edge("run", sirst_bundle, tmp_path).lines
    found = [[(round(hit["x"]), round(hit["y"])) for hit in line["detections"]] for line in lines]
    assert len(found) == 6 and all((290, 90) in places and len(places) < 10 for places in found)
