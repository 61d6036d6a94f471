"""Turns what the user names into one stream of frames."""

import functools
import itertools
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from io import FileIO
from pathlib import Path

import numpy as np

from edge.data.images import IMAGE_SUFFIXES, list_files, read_pages
from edge.data.raw import RawFormat
from edge.data.video import VIDEO_SUFFIXES, frame_rate, read_video
from edge.errors import EdgeError
from edge.stream.frame import DEFAULT_FPS, Frame
from edge.stream.live import LiveSource, capture_frames, is_camera, is_url, redacted

STDIN = Path("/dev/stdin")
RAW_SUFFIXES = {".raw", ".bin", ".y16", ".gray", ".dat"}
READ_AHEAD_FRAMES, READ_AHEAD_BYTES = 16, 8 << 20


class Sources:
    """Iterating gives frames and, for each input that cannot be read, an error in its place."""

    def __init__(self, names: Sequence[str], raw: RawFormat | None, live: bool, outputs: Sequence[Path] = ()) -> None:
        self._raw, self._live = raw, _live_source(names, raw, live)
        self.files: list[Path] = []
        self._errors: list[EdgeError] = []
        for path in map(Path, () if self._live else names):
            found = [path]
            if path.is_dir():
                found = list_files(path, RAW_SUFFIXES if raw else IMAGE_SUFFIXES | VIDEO_SUFFIXES)
                # Earlier results that lie inside the folder are not frames.
                inside = [out.resolve() for out in outputs if path.resolve() in out.resolve().parents]
                found = [file for file in found if not any(map(file.resolve().is_relative_to, inside))]
            if not found:
                self._errors.append(EdgeError(f"{path} holds no images or videos. Check the path."))
            self.files += found

    def frames(self) -> Generator[Frame | EdgeError, None, None]:
        yield from self._live.frames() if self._live else _read_ahead(self._file_frames())

    def _file_frames(self) -> Iterator[Frame | EdgeError]:
        yield from self._errors
        for path in self.files:
            try:
                yield from self._frames_of(path)
            except EdgeError as error:
                yield error
            except OSError as error:
                yield EdgeError(f"{path} cannot be read: {error.strerror}. Check the path.")

    def _frames_of(self, path: Path) -> Iterator[Frame]:
        is_video = not self._raw and path.suffix.lower() in VIDEO_SUFFIXES
        pictures = _read_raw(path, self._raw) if self._raw else read_video(path) if is_video else read_pages(path)
        first, fps = [next(pictures)], (is_video and frame_rate(path)) or DEFAULT_FPS
        first += [] if is_video or self._raw else itertools.islice(pictures, 1)
        in_sequence = is_video or self._raw is not None or len(first) > 1
        for index, pixels in enumerate(itertools.chain(first, pictures)):
            yield Frame(str(path), path.stem, index, pixels, in_sequence, fps)


def _live_source(names: Sequence[str], raw: RawFormat | None, drops: bool) -> LiveSource | None:
    name = next((name for name in names if is_url(name) or is_camera(name) or _is_pipe(name)), None)
    if name is None:
        return None
    if len(names) > 1:
        raise EdgeError(f"{redacted(name)} may never end, so it runs alone. Start one `edge run` for each source.")
    if is_url(name) or is_camera(name):
        stem = Path(name).name if is_camera(name) else "stream"
        return LiveSource(redacted(name), stem, functools.partial(capture_frames, name), reconnects=True, drops=True)
    if raw is None:
        raise EdgeError("Frames from a pipe have no header. Give --raw, such as --raw 640x512:u16.")
    path, stem = (STDIN, "stdin") if name == "-" else (Path(name), Path(name).stem)
    return LiveSource(name, stem, functools.partial(_read_raw, path, raw), reconnects=False, drops=drops)


def _is_pipe(name: str) -> bool:
    return name == "-" or Path(name).is_fifo()


def _read_raw(path: Path, raw: RawFormat) -> Iterator[np.ndarray]:
    with FileIO(0, closefd=False) if path == STDIN else FileIO(path) as file:
        yield from raw.read(file, str(path))


def _read_ahead(items: Iterator[Frame | EdgeError]) -> Iterator[Frame | EdgeError]:
    """Decodes the next few frames in a thread while the engine works on these."""

    def batch(most: int) -> list[Frame | EdgeError]:
        taken, size = [], 0
        for item in itertools.islice(items, most):
            taken.append(item)
            size += item.pixels.nbytes if isinstance(item, Frame) and item.pixels is not None else 0
            if size >= READ_AHEAD_BYTES:
                break
        return taken

    with ThreadPoolExecutor(1) as reader:
        ready = batch(1)
        while ready:
            coming = reader.submit(batch, READ_AHEAD_FRAMES)
            yield from ready
            ready = coming.result()
