"""Writes an overlay video, which takes its name only once it is whole."""

from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np

from edge.files import replacing
from edge.stream.signature import SIGNATURE

H264 = "libx264", "yuv420p", {"preset": "superfast", "crf": "20"}  # Browsers play this.
MOTION_JPEG = "mjpeg", "yuvj420p", {"qmin": "2", "qmax": "4"}
CODECS = {".mp4": H264, ".mkv": H264, ".mov": H264, ".avi": MOTION_JPEG}


class VideoEncoder:
    """A failed write removes the draft, and leaves any earlier file at `path` as it was."""

    def __init__(self, path: Path, fps: float, shape: tuple[int, ...]) -> None:
        import av

        codec, pixel_format, options = CODECS[path.suffix.lower()]
        self._size = shape[1] // 2 * 2, shape[0] // 2 * 2  # The codecs take only even sizes.
        self._count = 0
        with ExitStack() as stack:
            draft = stack.enter_context(replacing(path))
            # With its index first, a video starts to play before it has been downloaded.
            layout = {"movflags": "faststart"} if path.suffix.lower() in (".mp4", ".mov") else {}
            self._container = stack.enter_context(av.open(f"file:{draft}", "w", container_options=layout))
            self._container.metadata["comment"] = SIGNATURE
            rate = Fraction(fps).limit_denominator(1001)
            stream = self._container.add_stream(codec, rate, dict(options))
            assert isinstance(stream, av.VideoStream)
            self._stream = stream
            stream.codec_context.width, stream.codec_context.height = self._size
            stream.codec_context.pix_fmt = pixel_format
            self._open: ExitStack | None = stack.pop_all()

    def write(self, picture: np.ndarray) -> None:
        import av

        assert self._open is not None
        stack, self._open = self._open, None
        with stack:
            frame = av.VideoFrame.from_ndarray(self._fitted(picture), format="bgr24")
            frame.pts = self._count
            self._container.mux(self._stream.encode(frame))
            self._count += 1
            self._open = stack.pop_all()

    def close(self) -> None:
        stack, self._open = self._open, None
        if stack:
            with stack:
                self._container.mux(self._stream.encode(None))

    def _fitted(self, picture: np.ndarray) -> np.ndarray:
        even = picture[: picture.shape[0] // 2 * 2, : picture.shape[1] // 2 * 2]
        if even.shape[1::-1] == self._size:
            return np.ascontiguousarray(even)
        return cv2.resize(even, self._size, interpolation=cv2.INTER_AREA)
