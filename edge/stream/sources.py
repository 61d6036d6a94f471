"""Turns what the user names into one stream of frames."""

import functools
import itertools
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from io import FileIO
from pathlib import Path

import numpy as np

from edge.data.images import IMAGE_SUFFIXES, list_files, read_pages
from edge.data.raw import RawFormat
from edge.data.video import DEFAULT_FPS, VIDEO_SUFFIXES, frame_rate, read_timed_video
from edge.errors import EdgeError
from edge.stream.camera import Size, camera_captures, is_camera
from edge.stream.frame import Frame, Recording
from edge.stream.live import Capture, LiveSource
from edge.stream.network import is_url, network_captures, redacted
from edge.stream.regions import Crop
from edge.stream.signature import is_signed

STDIN = Path("/dev/stdin")
DEMO = Path("demo")  # the name of a generated clip, unless a file or folder has it
RAW_SUFFIXES = {".raw", ".bin", ".y16", ".gray", ".dat"}
READ_AHEAD_FRAMES, READ_AHEAD_BYTES = 16, 8 << 20


@dataclass(frozen=True)
class Reading:
    """How to read the sources."""

    raw: RawFormat | None = None
    drops: bool = False  # A pipe's frames are dropped when the engine falls behind.
    joins_stills: bool = False  # The pictures in one folder are the frames of one recording.
    fps: float | None = None  # for sources that have no clock
    camera_size: Size | None = None
    crop: Crop | None = None


class Sources:
    """Iterating gives frames and, for each input that cannot be read, an error in its place."""

    def __init__(self, names: Sequence[str], reading: Reading | None = None, outputs: Sequence[Path] = ()) -> None:
        self._reading = reading or Reading()
        self._fps = self._reading.fps or DEFAULT_FPS
        self._live = self._live_source(names)
        self.files: list[Path] = []
        self._errors: list[EdgeError] = []
        if not self._live:
            for name in names:
                self._add_files(Path(name), outputs)
        self._last_still: Frame | None = None
        self._peeked: list[Frame | EdgeError] = []
        self._items = self._live.frames() if self._live else _read_ahead(self._file_frames())

    def __iter__(self) -> Iterator[Frame | EdgeError]:
        return itertools.chain(self._peeked, self._items)

    def close(self) -> None:
        self._items.close()

    def first_size(self) -> Size:
        """Waits for the first frame, which iterating still gives."""
        for item in self._items:
            if isinstance(item, EdgeError):
                self._peeked.append(item)
            elif item.pixels is not None:
                self._peeked.append(item)
                return item.pixels.shape[1], item.pixels.shape[0]
        raise next(item for item in self._peeked if isinstance(item, EdgeError))

    def _add_files(self, path: Path, outputs: Sequence[Path]) -> None:
        if not path.is_dir():
            self.files.append(path)
            return
        found = list_files(path, RAW_SUFFIXES if self._reading.raw else IMAGE_SUFFIXES | VIDEO_SUFFIXES)
        inside = [output.resolve() for output in outputs if path.resolve() in output.resolve().parents]
        found = [file for file in found if not _is_earlier_result(file, inside)]
        if not found:
            self._errors.append(EdgeError(f"{path} holds no images or videos. Check the path."))
        self.files += found

    def _file_frames(self) -> Iterator[Frame | EdgeError]:
        yield from self._errors
        for path in self.files:
            try:
                for frame in self._frames_of(path):
                    assert frame.pixels is not None
                    yield replace(frame, pixels=self._cropped(frame.pixels, frame.source))
            except EdgeError as error:
                yield error
            except OSError as error:
                yield EdgeError(f"{path} cannot be read: {error.strerror}. Check the path.")

    def _frames_of(self, path: Path) -> Iterator[Frame]:
        if path == DEMO and not path.exists():
            from edge.data.demo import CLIP_FPS, demo_clip

            return _evenly_timed(path, (pixels for pixels, _ in demo_clip()), CLIP_FPS)
        if path.suffix.lower() in VIDEO_SUFFIXES and not self._reading.raw:
            return _video_frames(path)
        return self._picture_frames(path)

    def _picture_frames(self, path: Path) -> Iterator[Frame]:
        raw = self._reading.raw
        pictures = _read_raw(path, raw) if raw else read_pages(path)
        head = [next(pictures)]
        try:
            head += itertools.islice(pictures, 1)
        except EdgeError:
            yield from _evenly_timed(path, iter(head), self._fps)
            raise
        if len(head) > 1 or (raw and not self._reading.joins_stills):
            yield from _evenly_timed(path, itertools.chain(head, pictures), self._fps)
        elif self._reading.joins_stills:
            yield self._joined(path, head[0])
        else:
            yield Frame(str(path), Recording(path.stem, is_sequence=False), 0, head[0])

    def _joined(self, path: Path, pixels: np.ndarray) -> Frame:
        """Returns a still as the next frame of its folder's recording."""
        last = self._last_still
        if last and last.index is not None and Path(last.source).parent == path.parent:
            recording, index = last.recording, last.index + 1
        else:
            recording, index = Recording(path.parent.resolve().name or "frames"), 0
        self._last_still = Frame(str(path), recording, index, pixels, index / self._fps, self._fps)
        return self._last_still

    def _cropped(self, pixels: np.ndarray, source: str) -> np.ndarray:
        return self._reading.crop(pixels, source) if self._reading.crop else pixels

    def _live_source(self, names: Sequence[str]) -> LiveSource | None:
        name = next((name for name in names if is_url(name) or is_camera(name) or _is_pipe(name)), None)
        if name is None:
            return None
        shown, is_pipe = redacted(name), not is_url(name) and not is_camera(name)
        if len(names) > 1:
            raise EdgeError(f"{shown} may never end, so it runs alone. Start one `edge run` for each source.")
        if is_pipe:
            if self._reading.raw is None:
                raise EdgeError("Frames from a pipe have no header. Give --raw, such as --raw 640x512:u16.")
            path = STDIN if name == "-" else Path(name)
            stem, captures = path.stem, functools.partial(self._piped_captures, path, self._reading.raw)
        elif is_camera(name):
            stem, captures = Path(name).name, functools.partial(camera_captures, name, self._reading.camera_size)
        else:
            stem, captures = "stream", functools.partial(network_captures, name)

        def connect() -> Iterator[Capture]:
            return (capture._replace(pixels=self._cropped(capture.pixels, shown)) for capture in captures())

        return LiveSource(shown, stem, connect, reconnects=not is_pipe, drops=self._reading.drops or not is_pipe)

    def _piped_captures(self, path: Path, raw: RawFormat) -> Iterator[Capture]:
        """A piped recording arrives as fast as it is read, so only a live pipe is timed by its arrival."""
        for index, pixels in enumerate(_read_raw(path, raw)):
            yield Capture(pixels, None if self._reading.drops else index / self._fps, self._fps)


def _is_earlier_result(file: Path, outputs: Sequence[Path]) -> bool:
    """Any other file where the results go is the user's: it is an input, and so is never replaced."""
    return any(file.resolve().is_relative_to(output) for output in outputs) and is_signed(file)


def _video_frames(path: Path) -> Iterator[Frame]:
    recording, fps = Recording(path.stem), frame_rate(path)
    for index, (seconds, pixels) in enumerate(read_timed_video(path)):
        yield Frame(str(path), recording, index, pixels, seconds, fps)


def _evenly_timed(path: Path, pictures: Iterator[np.ndarray], fps: float) -> Iterator[Frame]:
    recording = Recording(path.stem)
    for index, pixels in enumerate(pictures):
        yield Frame(str(path), recording, index, pixels, index / fps, fps)


def _is_pipe(name: str) -> bool:
    return name == "-" or Path(name).is_fifo()


def _read_raw(path: Path, raw: RawFormat) -> Iterator[np.ndarray]:
    with FileIO(0, closefd=False) if path == STDIN else FileIO(path) as file:
        yield from raw.read(file, str(path))


def _read_ahead(items: Iterator[Frame | EdgeError]) -> Generator[Frame | EdgeError, None, None]:
    """Decodes the next few frames in a thread while the engine works on these."""

    def batch(most: int) -> list[Frame | EdgeError]:
        taken, size = [], 0
        for item in itertools.islice(items, most):
            taken.append(item)
            if isinstance(item, Frame) and item.pixels is not None:
                size += item.pixels.nbytes
            if size >= READ_AHEAD_BYTES:
                break
        return taken

    with ThreadPoolExecutor(1) as reader:
        ready = batch(1)
        while ready:
            coming = reader.submit(batch, READ_AHEAD_FRAMES)
            yield from ready
            ready = coming.result()
