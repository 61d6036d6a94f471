"""Reads a Video4Linux camera at its full depth, in a mode that holds nothing but the picture."""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from edge.data.defects import TELEMETRY_ROWS
from edge.data.images import checked_frame
from edge.data.video import DEFAULT_FPS
from edge.errors import EdgeError
from edge.stream.live import Capture, Unavailable
from edge.stream.v4l2 import offered_formats, row_bytes

Size = tuple[int, int]  # width, height

HIGH_DEPTH_FORMATS = ("Y16 ", "Y14 ", "Y12 ", "Y10 ")  # Each holds a pixel in two bytes, the low one first.
USUAL_SIZE = 640, 480
GIVES_WHOLE_BUFFERS = (cv2.getVersionMajor(), cv2.getVersionMinor()) <= (4, 11)


def is_camera(source: str) -> bool:
    return source.startswith(("/dev/video", "/dev/v4l/"))


def camera_captures(device: str, wanted: Size | None = None) -> Iterator[Capture]:
    """Yields frames until the camera is lost."""
    fourcc, size = _chosen_mode(device, wanted)
    if fourcc in HIGH_DEPTH_FORMATS and size and not GIVES_WHOLE_BUFFERS:
        _refuse_padded_rows(device, fourcc, size)
    camera = cv2.VideoCapture(device, cv2.CAP_V4L2)
    try:
        if fourcc:
            camera.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*fourcc))
        if size:
            camera.set(cv2.CAP_PROP_FRAME_WIDTH, size[0])
            camera.set(cv2.CAP_PROP_FRAME_HEIGHT, size[1])
        yield from _captures(camera, device, wanted)
    finally:
        camera.release()


def _captures(camera: cv2.VideoCapture, device: str, wanted: Size | None) -> Iterator[Capture]:
    # A driver may decline what it was asked for, so only its answers count.
    given = int(camera.get(cv2.CAP_PROP_FOURCC))
    is_high_depth = any(given == cv2.VideoWriter.fourcc(*fourcc) for fourcc in HIGH_DEPTH_FORMATS)
    if is_high_depth:
        camera.set(cv2.CAP_PROP_CONVERT_RGB, 0)  # The conversion would cut the counts to 8 bits.
    size = int(camera.get(cv2.CAP_PROP_FRAME_WIDTH)), int(camera.get(cv2.CAP_PROP_FRAME_HEIGHT))
    fps = camera.get(cv2.CAP_PROP_FPS)
    fps = fps if 0 < fps < math.inf else DEFAULT_FPS

    is_read, pixels = camera.read()
    if not is_read:
        raise Unavailable(f"{device} gives no frame. It may be busy, or need GStreamer, as CSI cameras do.")
    if wanted and size != wanted:
        raise _not_offered(device, wanted, [size])
    while is_read:
        whole = _counts(pixels, size) if is_high_depth else pixels
        if whole is not None:
            yield Capture(checked_frame(whole, device), fps=fps)
        is_read, pixels = camera.read()


def _counts(buffer: np.ndarray, size: Size) -> np.ndarray | None:
    """OpenCV 4.11 gives the driver's buffer as one row of bytes. None means that part of the frame was lost."""
    if buffer.dtype == np.uint16:
        return buffer
    width, height = size
    row_length = buffer.size // height // 2  # Drivers may pad each row.
    if row_length < width:
        return None
    rows = buffer.ravel()[: 2 * row_length * height].view("<u2").reshape(height, row_length)
    return np.ascontiguousarray(rows[:, :width])


def _chosen_mode(device: str, wanted: Size | None) -> tuple[str | None, Size | None]:
    """Returns the pixel format and size to ask for. None leaves that choice to OpenCV and the driver."""
    formats = offered_formats(device)
    if not formats:
        return HIGH_DEPTH_FORMATS[0], wanted
    if wanted:
        every_size = [size for offer in formats for size in offer.sizes]
        formats = [offer for offer in formats if wanted in offer.sizes or not offer.sizes]
        if not formats:
            raise _not_offered(device, wanted, every_size)
    sizes = {offer.fourcc: offer.sizes for offer in formats}
    for fourcc in HIGH_DEPTH_FORMATS:
        if fourcc in sizes:
            return fourcc, wanted or max(_picture_sizes(sizes[fourcc]), key=math.prod, default=None)
    if wanted:
        return formats[0].fourcc, wanted
    plain = _picture_sizes([size for offer in formats for size in offer.sizes])
    return None, min(plain, key=lambda size: math.dist(size, USUAL_SIZE), default=None)


def _picture_sizes(sizes: list[Size]) -> list[Size]:
    """Leaves out each mode that is another one with telemetry rows added, or with a second picture below it."""

    def extends(size: Size, other: Size) -> bool:
        extra_rows = size[1] - other[1]
        return size[0] == other[0] and (0 < extra_rows <= TELEMETRY_ROWS or extra_rows >= other[1])

    return [size for size in sizes if not any(extends(size, other) for other in sizes)]


def _refuse_padded_rows(device: str, fourcc: str, size: Size) -> None:
    """Later versions of OpenCV take no notice of the padding, and so shear the picture."""
    if row_bytes(device, fourcc, size) > 2 * size[0]:
        raise EdgeError(f"{device} pads its rows, which OpenCV {cv2.__version__} misreads. Install OpenCV 4.11.")


def _not_offered(device: str, wanted: Size, sizes: list[Size]) -> EdgeError:
    offered = ", ".join(f"{width}x{height}" for width, height in sorted(set(sizes)))
    return EdgeError(f"{device} does not offer {wanted[0]}x{wanted[1]}. Give --camera-size one of: {offered}.")
