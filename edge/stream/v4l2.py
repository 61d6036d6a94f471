"""Asks a Video4Linux device what it offers, and why it cannot be used. OpenCV, which reads the frames, says neither."""

import contextlib
import errno
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from edge.errors import EdgeError
from edge.stream.live import Unavailable

# Each request's number, and the layout of its structure, are those of linux/videodev2.h.
QUERYCAP = 0x80685600, struct.Struct("84xII12x")  # capabilities, device_caps
ENUM_FMT = 0xC0405602, struct.Struct("II36x4s16x")  # index, type, pixelformat
ENUM_FRAMESIZES = 0xC02C564A, struct.Struct("I4sIII24x")  # index, pixel_format, type, width, height
REQBUFS = 0xC0145608, struct.Struct("III8x")  # count, type, memory
TRY_FMT = 0xC0D05640, struct.Struct("I4xII4s4xI180x")  # type, width, height, pixelformat, bytesperline
CAP_VIDEO_CAPTURE, CAP_VIDEO_CAPTURE_MPLANE, CAP_DEVICE_CAPS = 0x1, 0x1000, 0x80000000
BUF_TYPE_VIDEO_CAPTURE, BUF_TYPE_VIDEO_CAPTURE_MPLANE = 1, 9
MEMORY_MMAP = FRMSIZE_TYPE_DISCRETE = 1
MOST_ENTRIES = 256

MISSING = "does not exist. Plug the camera in, and find its name with `v4l2-ctl --list-devices`."
BUSY = "is busy. Stop the other program that uses it, which `fuser -v` names."
FORBIDDEN = "may not be opened by this user. Run `sudo usermod -aG video $USER`, and log in again."
REASONS = {
    errno.ENOENT: MISSING,
    errno.ENODEV: MISSING,
    errno.ENXIO: MISSING,
    errno.EBUSY: BUSY,
    errno.EACCES: FORBIDDEN,
    errno.EPERM: FORBIDDEN,
}


@dataclass(frozen=True)
class PixelFormat:
    fourcc: str
    sizes: list[tuple[int, int]]  # width, height; empty if the driver lists none, or takes any


def offered_formats(device: str) -> list[PixelFormat]:
    """Raises an error that names the cause if the device cannot give pictures now."""
    try:
        with _opened(device) as descriptor:
            kind = _buffer_type(descriptor, device)
            _check_is_free(descriptor, kind)
            codes = [code for _, _, code in _entries(descriptor, ENUM_FMT, kind, b"")]
            return [PixelFormat(code.decode("latin-1"), _sizes(descriptor, code)) for code in codes]
    except OSError as error:
        reason = REASONS.get(error.errno or 0, f"cannot be opened as a camera: {error.strerror}. Check the name.")
        raise Unavailable(f"{device} {reason}") from None


def row_bytes(device: str, fourcc: str, size: tuple[int, int]) -> int:
    """Returns the length of a row in that mode, with any padding, or 0 if the driver does not say."""
    try:
        with _opened(device) as descriptor:
            return int(_ask(descriptor, TRY_FMT, BUF_TYPE_VIDEO_CAPTURE, *size, fourcc.encode("latin-1"), 0)[-1])
    except OSError:
        return 0


@contextlib.contextmanager
def _opened(device: str) -> Iterator[int]:
    descriptor = os.open(device, os.O_RDWR | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _buffer_type(descriptor: int, device: str) -> int:
    whole_device, this_node = _ask(descriptor, QUERYCAP, 0, 0)
    capabilities = this_node if whole_device & CAP_DEVICE_CAPS else whole_device
    if capabilities & CAP_VIDEO_CAPTURE:
        return BUF_TYPE_VIDEO_CAPTURE
    if capabilities & CAP_VIDEO_CAPTURE_MPLANE:
        return BUF_TYPE_VIDEO_CAPTURE_MPLANE
    raise EdgeError(
        f"{device} is a metadata or output node, which gives no pictures. "
        "Use the camera's first node, which `v4l2-ctl --list-devices` shows."
    )


def _check_is_free(descriptor: int, kind: int) -> None:
    """Any number of programs may open a camera, but only one may ask for its buffers, even for none."""
    try:
        _ask(descriptor, REQBUFS, 0, kind, MEMORY_MMAP)
    except OSError as error:
        if error.errno == errno.EBUSY:
            raise


def _sizes(descriptor: int, code: bytes) -> list[tuple[int, int]]:
    entries = _entries(descriptor, ENUM_FRAMESIZES, code, 0, 0, 0)
    return [(width, height) for _, _, kind, width, height in entries if kind == FRMSIZE_TYPE_DISCRETE]


def _entries(descriptor: int, request: tuple[int, struct.Struct], *fields: int | bytes) -> list[tuple]:
    """A driver gives a list one entry at a time, and ends it with an error."""
    entries = []
    with contextlib.suppress(OSError):
        for index in range(MOST_ENTRIES):
            entries.append(_ask(descriptor, request, index, *fields))
    return entries


def _ask(descriptor: int, request: tuple[int, struct.Struct], *fields: int | bytes) -> tuple:
    import fcntl

    number, layout = request
    return layout.unpack(fcntl.ioctl(descriptor, number, layout.pack(*fields)))
