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
ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")  # the GUID of that header object
END_TOLERANCE = 1.5  # Containers round their length, by up to this many frames.
AUDIO_TOLERANCE = 0.1  # The padding of a sound track may add this many seconds.


@dataclass(frozen=True)
class VideoFacts:
    fps: float
    count: int
    size: tuple[int, int]  # width, height


class VideoDecoder:
    """Decodes a container's first video stream, carrying on past damage and counting it."""

    def __init__(self, container: "InputContainer", name: str) -> None:
        if not container.streams.video or container.streams.video[0].codec_context is None:
            raise _unreadable(name)
        self.container, self.stream, self._name = container, container.streams.video[0], name
        self.stream.codec_context.thread_count = 1  # This leaves the processor to the engine.
        self.fps = float(self.stream.average_rate or self.stream.guessed_rate or DEFAULT_FPS)
        self.count = self.damaged = 0
        self.early_packets = 0  # those before the first key frame
        self._has_key_frame = False
        self._seconds = 0.0
        self._last_stamp: float | None = None

    def decode(self, packet: "Packet") -> Iterator[tuple[float, np.ndarray]]:
        import av

        # A recording of a stream may begin with frames that refer to earlier ones. That is no damage.
        self._has_key_frame |= packet.is_keyframe
        self.early_packets += not self._has_key_frame
        try:
            frames = self.stream.decode(packet)
        except av.InvalidDataError:
            self.damaged += self._has_key_frame
            return
        for frame in frames:
            check_size(frame.width, frame.height, self._name)
            stamp = None if frame.pts is None else float(frame.pts * (self.stream.time_base or 0))
            if self.count:
                self._seconds += self._interval(stamp)
            self._last_stamp = stamp
            self.count += 1
            self.damaged += frame.is_corrupt and self._has_key_frame
            yield round(self._seconds, 6), frame_pixels(frame)

    def _interval(self, stamp: float | None) -> float:
        """Timestamps may be missing, or start again where two recordings were joined."""
        if stamp is None or self._last_stamp is None or stamp <= self._last_stamp:
            return 1 / self.fps
        return stamp - self._last_stamp


def read_video(path: Path) -> Iterator[np.ndarray]:
    """Yields each frame as grey (height, width) or BGR (height, width, 3), in uint8 or uint16."""
    return (pixels for _, pixels in read_timed_video(path))


def read_timed_video(path: Path) -> Iterator[tuple[float, np.ndarray]]:
    """Yields each frame with its seconds since the first. Damage is raised after the last frame that can be read."""
    with _opened(path) as decoder:
        for packet in _packets(decoder, path):
            yield from decoder.decode(packet)
    if not decoder.count:
        raise _without_frames(path)
    if decoder.damaged:
        raise EdgeError(f"{path} breaks off or is damaged: {decoder.damaged} frames are not whole. Copy it again.")


def frame_rate(path: Path) -> float:
    with _opened(path) as decoder:
        return decoder.fps


def video_comment(path: Path) -> str | None:
    with _opened(path) as decoder:
        return {key.lower(): text for key, text in decoder.container.metadata.items()}.get("comment")


def video_facts(path: Path) -> VideoFacts:
    """Counts the frames without decoding them, and refuses a file whose container is cut short."""
    stamps, first = [], None
    with _opened(path) as decoder:
        for packet in _packets(decoder, path):
            first = first or next(decoder.decode(packet), None)
            if packet.size and not packet.is_discard:
                stamps.append(packet.pts or 0)
    if first is None:
        raise _without_frames(path)
    # A recording that starts between key frames holds packets that give no frame, and only decoding tells which.
    starts_cleanly = not decoder.early_packets and stamps[0] == min(stamps)
    count = len(stamps) if starts_cleanly else sum(1 for _ in read_video(path))
    height, width = first[1].shape[:2]
    return VideoFacts(decoder.fps, count, (width, height))


@contextmanager
def _opened(path: Path) -> Iterator[VideoDecoder]:
    import av

    try:
        # The prefix keeps a name with a colon from being taken for a protocol.
        with av.open(f"file:{path}") as container:
            yield VideoDecoder(container, str(path))
    except (FileNotFoundError, PermissionError) as error:
        raise EdgeError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except av.FFmpegError:
        raise _unreadable(str(path)) from None


def _unreadable(name: str) -> EdgeError:
    return EdgeError(f"{name} is not a readable video. Replace or remove it.")


def _without_frames(path: Path) -> EdgeError:
    return EdgeError(f"{path} holds no frame that can be decoded. Replace or remove it.")


def _packets(decoder: VideoDecoder, path: Path) -> Iterator["Packet"]:
    """Yields the video's packets, and then raises if the file ends sooner than it should."""
    container = decoder.container
    count, is_last_whole = 0, True
    ends = [0] * len(container.streams)  # Each is in its own stream's time base.
    for packet in container.demux():
        if packet.size and packet.stream_index < len(ends):
            is_last_whole = not packet.is_corrupt
            end = max(packet.pts or 0, packet.dts or 0) + (packet.duration or 0)
            ends[packet.stream_index] = max(ends[packet.stream_index], end)
        if packet.stream is decoder.stream:
            count += packet.size > 0
            yield packet
    reached = max(float(end * (stream.time_base or 0)) for end, stream in zip(ends, container.streams, strict=False))
    missing = (_declared_seconds(container) - reached) * decoder.fps
    if missing > END_TOLERANCE + (AUDIO_TOLERANCE * decoder.fps if container.streams.audio else 0):
        raise EdgeError(f"{path} breaks off after {count} of {count + round(missing)} frames. Copy it again.")
    if not is_last_whole or _is_too_short(container, path):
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


def _is_too_short(container: "InputContainer", path: Path) -> bool:
    """A Windows Media file states its length in bytes. A transport stream is made of packets of one size."""
    length = container.size or 0
    if container.format.name == "asf":
        with path.open("rb") as file:
            properties = file.read(1 << 16).partition(ASF_FILE_PROPERTIES)[2]
        return length < int.from_bytes(properties[24:32], "little")
    return container.format.name == "mpegts" and all(length % size for size in TRANSPORT_PACKET_BYTES)
