"""Where `edge run` writes masks and overlays, without replacing an input or another input's result."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from edge.data.images import encode
from edge.errors import EdgeError
from edge.files import write_whole
from edge.stream.encoder import CODECS, VideoEncoder
from edge.stream.frame import Frame, Recording
from edge.stream.signature import signed_png

PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff"}


class Outputs:
    """`overlay` is one video for all frames, one picture, or a folder with a file for each recording."""

    def __init__(
        self,
        inputs: Iterable[Path] = (),
        masks: Path | None = None,
        overlay: Path | None = None,
        overwrite: bool = False,
    ) -> None:
        self.masks, self.overlay, self._overwrite = masks, overlay, overwrite
        self._inputs = {_identity(path) for path in inputs if path.exists()} if masks or overlay else set()
        self._stems: dict[str, int] = {}  # For each stem in lower case, this is the last number that it was given.
        self._recording: Recording | None = None
        self._stem = ""
        self._last_overlay: Path | None = None
        self._video: VideoEncoder | None = None
        if overlay and _is_one_file(overlay):
            self._claim(overlay)  # This refuses at once, and not after an engine has been made.

    def write_mask(self, frame: Frame, mask: np.ndarray) -> Path:
        assert self.masks is not None
        stem = self._stem_of(frame.recording)
        path = self.masks / (f"{stem}/{frame.index:06d}.png" if frame.recording.is_sequence else f"{stem}.png")
        self._write_picture(path, mask.view(np.uint8) * np.uint8(255))
        return path

    def write_overlay(self, frame: Frame, picture: np.ndarray) -> None:
        assert self.overlay is not None
        path = self.overlay
        if not _is_one_file(path):
            path /= self._stem_of(frame.recording) + (".mp4" if frame.recording.is_sequence else ".png")
        is_new = path != self._last_overlay
        if is_new:
            self.close()
            self._last_overlay = path
        if path.suffix.lower() in CODECS:
            with _writing(path):
                if self._video is None:
                    self._video = VideoEncoder(self._claim(path), frame.fps, picture.shape)
                self._video.write(picture)
        elif is_new:
            self._write_picture(path, picture)
        else:
            raise EdgeError(f"{path} holds one picture, but there are more. Give --overlay a folder or an .mp4.")

    def close(self) -> None:
        video, self._video = self._video, None
        if video and self._last_overlay:
            with _writing(self._last_overlay):
                video.close()

    def _stem_of(self, recording: Recording) -> str:
        """Returns the recording's own stem or, if an earlier one took that, the stem with a number."""
        if recording is not self._recording:
            stem, number = recording.stem, self._stems.get(recording.stem.casefold(), 1)
            while stem.casefold() in self._stems:
                number += 1
                stem = f"{recording.stem}-{number}"
            self._stems[stem.casefold()] = 1
            self._stems[recording.stem.casefold()] = number
            self._recording, self._stem = recording, stem
        return self._stem

    def _write_picture(self, path: Path, picture: np.ndarray) -> None:
        content = encode(picture, path.suffix)
        if path.suffix.lower() == ".png":
            content = signed_png(content)
        with _writing(path):
            write_whole(self._claim(path), content, sync=False)  # Waiting for the disk would cost frames.

    def _claim(self, path: Path) -> Path:
        if path.exists():
            if _identity(path) in self._inputs:
                raise EdgeError(f"{path} is one of the inputs. Write the results to another folder.")
            if not self._overwrite:
                raise EdgeError(f"{path} exists. Write the results elsewhere, or add --overwrite.")
        return path


def _is_one_file(overlay: Path) -> bool:
    return overlay.suffix.lower() in PICTURE_SUFFIXES | CODECS.keys()


def _identity(path: Path) -> tuple[int, int]:
    """One file may have several names: through links, or in another case on a memory card."""
    status = path.stat()
    return status.st_dev, status.st_ino


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EdgeError(f"{path} cannot be written: {error.strerror}. Check the free space and the folder.") from None
