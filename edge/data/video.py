"""Reads video files at their own depth, and tells a whole file from one that is cut short or damaged."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edge.data.images import check_size
from edge.data.pixel_formats import frame_pixels
from edge.errors import EdgeError

if TYPE_CHECKING:
    from av import Packet
    from av.container import InputContainer

VIDEO_SUFFIXES = {".mp4", ".avi", ".mkv", ".mov", ".m4v", ".mpg", ".mpeg", ".ts", ".webm", ".wmv"}
DEFAULT_FPS = 25.0  # for sources that do not state a rate
TRANSPORT_PACKET_BYTES = (188, 192, 204)
END_TOLERANCE = 1.5  # Containers round their length, by up to this many frames.


@dataclass(frozen=True)
class VideoFacts:
    fps: float
    count: int
    size: tuple[int, int]  # width, height


def read_video(path: Path) -> Iterator[np.ndarray]:
    """Yields each frame as grey (height, width) or BGR (height, width, 3), in uint8 or uint16."""
    return (pixels for _, pixels in read_timed_video(path))


def read_timed_video(path: Path) -> Iterator[tuple[float, np.ndarray]]:
    """Yields each frame with its seconds since the first. Damage is raised after the last frame that can be read."""
    import av

    count, damaged = 0, 0
    start, seconds, has_key_frame = None, 0.0, False
    with _opened(path) as container:
        interval = 1 / _rate(container)
        for packet in _packets(container, path):
            # A recording of a stream may begin with frames that refer to earlier ones. That is no damage.
            has_key_frame |= packet.is_keyframe
            try:
                frames = container.streams.video[0].decode(packet)
            except av.InvalidDataError:
                damaged += has_key_frame
                continue
            for frame in frames:
                check_size(frame.width, frame.height, str(path))
                if start is None:
                    start = frame.time or 0.0
                elif frame.time is not None and frame.time - start > seconds:
                    seconds = frame.time - start
                else:  # The timestamps are missing, or start again where two recordings were joined.
                    seconds += interval
                count += 1
                damaged += frame.is_corrupt
                yield seconds, frame_pixels(frame)
    if not count:
        raise EdgeError(f"{path} holds no frame that can be decoded. Replace or remove it.")
    if damaged:
        raise EdgeError(f"{path} is cut short or damaged: {damaged} of its frames are not whole. Copy it again.")


def frame_rate(path: Path) -> float:
    with _opened(path) as container:
        return _rate(container)


def video_facts(path: Path) -> VideoFacts:
    """Counts the frames without decoding them, and refuses a file whose container is cut short."""
    frames = read_video(path)
    height, width = next(frames).shape[:2]
    with _opened(path) as container:
        count = sum(1 for packet in _packets(container, path) if packet.size and not packet.is_discard)
        return VideoFacts(_rate(container), count, (width, height))


@contextmanager
def _opened(path: Path) -> Iterator["InputContainer"]:
    import av

    unreadable = EdgeError(f"{path} is not a readable video. Replace or remove it.")
    try:
        # The prefix keeps a name with a colon from being taken for a protocol.
        with av.open(f"file:{path}") as container:
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise unreadable
            container.streams.video[0].thread_count = 1  # This leaves the processor to the engine.
            yield container
    except (FileNotFoundError, PermissionError) as error:
        raise EdgeError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except av.FFmpegError:
        raise unreadable from None


def _rate(container: "InputContainer") -> float:
    stream = container.streams.video[0]
    return float(stream.average_rate or stream.guessed_rate or DEFAULT_FPS)


def _packets(container: "InputContainer", path: Path) -> Iterator["Packet"]:
    """Yields the video's packets, and then raises if the file ends sooner than it should."""
    video, fps = container.streams.video[0], _rate(container)
    count, reached, is_last_whole = 0, 0.0, True
    for packet in container.demux():
        if packet.size:
            is_last_whole = not packet.is_corrupt
            stamp = max(packet.pts or 0, packet.dts or 0)
            reached = max(reached, float((stamp + (packet.duration or 0)) * packet.time_base))
        if packet.stream is video:
            count += packet.size > 0
            yield packet
    missing = (_declared_seconds(container) - reached) * fps
    if missing > END_TOLERANCE:
        raise EdgeError(f"{path} breaks off after {count} of {count + round(missing)} frames. Copy it again.")
    if not is_last_whole or _ends_inside_a_packet(container):
        raise EdgeError(f"{path} breaks off after {count} frames. Copy it again.")


def _declared_seconds(container: "InputContainer") -> float:
    """Returns the length in the file's header, or 0 for formats whose length FFmpeg only estimates."""
    video, names = container.streams.video[0], container.format.name.split(",")
    if "avi" in names:
        return float(video.frames * (video.time_base or 0))
    if "mp4" in names:
        return float((video.duration or 0) * (video.time_base or 0))
    if "matroska" in names:
        return (container.duration or 0) / 1e6
    return 0.0


def _ends_inside_a_packet(container: "InputContainer") -> bool:
    """A transport stream states no length, but is made of packets of one size."""
    return container.format.name == "mpegts" and all(container.size % size for size in TRANSPORT_PACKET_BYTES)
