import os
import struct

import av
import cv2
import numpy as np
import pytest
from video_files import write_video

from edge.data.video import VideoFacts, read_timed_video, read_video, video_facts
from edge.errors import EdgeError

NOISE = np.random.default_rng(0).integers(0, 256, (40, 48, 64), np.uint8)
LOSSLESS_HEVC = {"x265-params": "lossless=1:log-level=none"}


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "bits"),
    [
        ("a.mkv", "ffv1", "gray10le", 10),
        ("a.mkv", "ffv1", "gray12le", 12),
        ("a.avi", "ffv1", "gray14le", 14),
        ("a.mkv", "ffv1", "gray16le", 16),
        ("a.mov", "png", "gray16be", 16),
        ("a.mp4", "libx265", "gray12le", 12),
        ("a.mp4", "libx265", "yuv420p10le", 10),
    ],
)
def test_a_high_bit_depth_video_keeps_its_counts(tmp_path, name, codec, pixel_format, bits):
    frames = np.random.default_rng(0).integers(0, 2**bits, (3, 64, 72), np.uint16)
    path = write_video(tmp_path / name, frames, codec, pixel_format, LOSSLESS_HEVC if codec == "libx265" else None)
    np.testing.assert_array_equal(np.array(list(read_video(path))), frames, strict=True)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("a.mp4", "libx264", "yuv420p"),
        ("a.avi", "mjpeg", "yuvj420p"),
        ("a.mkv", "ffv1", "gray"),
        ("a.mov", "png", "rgb24"),
    ],
)
def test_grey_video_has_one_channel_with_the_grey_levels_that_opencv_gives(tmp_path, name, codec, pixel_format):
    path = write_video(tmp_path / name, NOISE[:2], codec, pixel_format)
    expected = cv2.cvtColor(cv2.VideoCapture(str(path)).read()[1], cv2.COLOR_BGR2GRAY)
    assert np.abs(next(read_video(path)).astype(int) - expected).max() <= 1


def test_colour_video_is_bgr(tmp_path):
    path = write_video(tmp_path / "a.mp4", [np.full((48, 64, 3), (200, 100, 30), np.uint8)])
    assert next(read_video(path))[20, 20] == pytest.approx((200, 100, 30), abs=4)


FORMS = [
    ("a.mp4", "libx264", {"movflags": "faststart"}),
    ("a.mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
    ("a.mp4", "libx264", None),
    ("a.mov", "mpeg4", {"movflags": "faststart"}),
    ("a.mkv", "libx264", None),
    ("a.mkv", "ffv1", None),
    ("a.webm", "libvpx", None),
    ("a.avi", "mpeg4", None),
    ("a.ts", "libx264", None),
    ("a.ts", "mpeg2video", None),
    ("a.mpg", "mpeg2video", None),
    ("a.wmv", "wmv2", None),
]


@pytest.mark.parametrize(("name", "codec", "layout"), FORMS)
def test_a_whole_video_gives_every_frame_and_one_that_is_cut_is_named(tmp_path, name, codec, layout):
    path = write_video(tmp_path / name, NOISE, codec, layout=layout)
    assert video_facts(path) == VideoFacts(25, 40, (64, 48))
    assert [seconds for seconds, _ in read_timed_video(path)] == pytest.approx(np.arange(40) / 25, abs=1e-3)
    content = path.read_bytes()
    for length in (len(content) // 2 + 100, (len(content) // 376 + 1) * 188, int(0.93 * len(content))):
        path.write_bytes(content[:length])
        with pytest.raises(EdgeError, match=f"{name} (breaks off|is not a readable video)"):
            list(read_video(path))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_seconds_follow_the_timestamps_across_dropped_frames(tmp_path, name):
    path = write_video(tmp_path / name, NOISE[:5], stamps=[10, 11, 15, 16, 40])
    assert [seconds for seconds, _ in read_timed_video(path)] == pytest.approx([0, 0.04, 0.2, 0.24, 1.2])


def test_frames_that_an_edit_list_hides_are_not_taken_for_lost(tmp_path):
    path = write_video(tmp_path / "trimmed.mp4", NOISE, options={"g": "10"}, stamps=range(-15, 25))
    assert len(list(read_video(path))) == video_facts(path).count == 25


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_a_recording_that_starts_between_key_frames_is_counted_as_it_is_read(tmp_path, codec):
    path = write_video(tmp_path / "late.ts", [NOISE[0]] * 40, codec, options={"g": "10", "bf": "2"})
    with av.open(str(path)) as container:
        start = [packet.pos for packet in container.demux()][3]
    path.write_bytes(path.read_bytes()[start:])
    assert 25 <= len(list(read_video(path))) == video_facts(path).count <= 37


@pytest.mark.parametrize(("matrix", "quarter_turns"), [((0, 1, -1, 0), -1), ((-1, 0, 0, -1), 2), ((0, -1, 1, 0), 1)])
def test_a_video_is_turned_as_a_player_turns_it(tmp_path, matrix, quarter_turns):
    path = write_video(tmp_path / "a.mov", NOISE[:1], "png", "gray")
    content = bytearray(path.read_bytes())
    a, b, c, d = (entry << 16 for entry in matrix)
    struct.pack_into(">5i", content, content.rindex(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(content)
    np.testing.assert_array_equal(next(read_video(path)), np.rot90(NOISE[0], quarter_turns))
    np.testing.assert_array_equal(next(read_video(path)), cv2.VideoCapture(str(path), cv2.CAP_FFMPEG).read()[1][..., 0])


def test_a_sound_track_that_outlasts_the_picture_is_no_damage(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        video, audio = container.add_stream("ffv1", 25, width=64, height=48), container.add_stream("aac", 8000)
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 16000), np.float32), "fltp", "mono")
        sound.sample_rate, sound.pts = 8000, 0
        container.mux(video.encode(av.VideoFrame.from_ndarray(NOISE[0], format="gray")))
        container.mux(audio.encode(sound) + audio.encode(None) + video.encode(None))
    assert len(list(read_video(tmp_path / "a.mkv"))) == 1


def test_a_video_may_have_any_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_video(tmp_path / "a.mp4", NOISE[:2])
    for name in ("12:30 熱%03d.mp4", os.fsdecode(b"caf\xe9.mp4")):
        path = path.rename(name)
        assert len(list(read_video(path))) == 2
