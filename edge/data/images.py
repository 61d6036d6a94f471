"""Reads still frames and stacks of them. Colour is in OpenCV's order (BGR) throughout."""

import hashlib
import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from natsort import natsorted, ns

from edge.errors import EdgeError

STACK_SUFFIXES = {".tif", ".tiff", ".npy"}
IMAGE_SUFFIXES = STACK_SUFFIXES | {".png", ".jpg", ".jpeg", ".bmp", ".pgm"}
SMALLEST_SIDE, LARGEST_SIDE = 32, 8192
SIZE_LIMITS = f"Frames must be from {SMALLEST_SIDE}x{SMALLEST_SIDE} to {LARGEST_SIDE}x{LARGEST_SIDE}"
USUAL_ASPECT = 5 / 4  # of a sensor's width to its height


def list_files(folder: Path, suffixes: set[str] = IMAGE_SUFFIXES) -> list[Path]:
    """Returns every such file below `folder` in natural order, less hidden ones such as macOS's `._` companions.

    Links to folders are followed, but no folder is listed twice and no link leads back up.
    """
    found, seen, waiting = [], set(folder.resolve().parents), deque([folder])
    while waiting:
        current = waiting.popleft()
        if current.resolve() in seen:
            continue
        seen.add(current.resolve())
        for path in sorted(current.iterdir()):
            if path.name.startswith("."):
                continue
            if not path.is_dir():
                found += [path] if path.suffix.lower() in suffixes else []
            elif not path.is_symlink():
                waiting.appendleft(path)
            elif path.resolve() not in current.resolve().parents:
                waiting.append(path)  # Links come last, so that a folder is listed under its own name.
    return natsorted(found, alg=ns.PATH | ns.IGNORECASE)


def read_pages(path: Path) -> Iterator[np.ndarray]:
    """Yields each frame in an image file, at its own depth and the way up that a viewer shows it."""
    return (checked_frame(page, str(path)) for page in _decode(path))


def read_frame(path: Path, keep_alpha: bool = False) -> np.ndarray:
    """Returns the only frame in a file. With `keep_alpha`, a TIFF's or an array's channels and type are kept."""
    pages = _decode(path)
    page = next(pages)
    frame = checked_frame(page, str(path))
    if next(pages, None) is not None:
        raise EdgeError(f"{path} holds several frames. Store labelled frames and masks one to a file.")
    return page if keep_alpha else frame


def is_tiff(path: Path) -> bool:
    """Goes by the content, since published data sets hold PNG files that are named .tiff."""
    with decoding(path), path.open("rb") as file:
        return file.read(2) in (b"II", b"MM")


def checked_frame(frame: np.ndarray, name: str = "The frame") -> np.ndarray:
    """Returns `frame` as (height, width) or (height, width, 3), in a type that OpenCV converts."""
    if not isinstance(frame, np.ndarray) or frame.dtype.kind not in "buif":
        raise EdgeError(f"{name} is not an array of numbers. Give a NumPy array of pixel values.")
    if frame.ndim == 3 and 1 <= frame.shape[2] <= 4:
        frame = frame[..., :3] if frame.shape[2] >= 3 else frame[..., 0]
    elif frame.ndim != 2:
        raise EdgeError(f"{name} has shape {frame.shape}. Give (height, width) or (height, width, channels).")
    check_size(frame.shape[1], frame.shape[0], name)
    if frame.dtype in (np.uint8, np.uint16, np.float32):
        return frame
    with np.errstate(over="ignore"):  # A huge no-data value becomes infinite, which means the same.
        return frame.astype(np.float32)


def check_size(width: int, height: int, name: str) -> None:
    if min(width, height) < SMALLEST_SIDE or max(width, height) > LARGEST_SIDE:
        raise EdgeError(f"{name} is {width}x{height}. {SIZE_LIMITS}.")


def to_grey(frame: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY) if frame.ndim == 3 else frame


def pixel_digest(frame: np.ndarray) -> str:
    """Names a picture whatever its file name or lossless format."""
    grey = np.ascontiguousarray(to_grey(frame))
    return hashlib.sha256(str(grey.shape).encode() + grey.tobytes()).hexdigest()[:16]


def encode(image: np.ndarray, suffix: str = ".png") -> bytes:
    return cv2.imencode(suffix, image)[1].tobytes()


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Turns a decoder's failure into an error that names the file."""
    try:
        yield
    except (EdgeError, ImportError):
        raise
    except Exception as error:  # Each decoder, and each of its versions, reports a damaged file in its own way.
        if isinstance(error, OSError) and error.strerror:
            raise EdgeError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
        if "validateInputImageSize" in str(error):
            raise EdgeError(f"{path} is too large. {SIZE_LIMITS}: crop or split it.") from None
        raise EdgeError(f"{path} is not a readable image. Replace or remove it.") from None


def _decode(path: Path) -> Iterator[np.ndarray]:
    with decoding(path):
        if path.suffix.lower() == ".npy":
            yield from _array_frames(path)
        elif is_tiff(path):
            from edge.data.tiff import tiff_pages

            yield from tiff_pages(path, check_size)
        else:
            # Unlike IMREAD_UNCHANGED, these flags apply the EXIF orientation.
            image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
            if image is None:
                raise ValueError
            yield image


def _array_frames(path: Path) -> Iterator[np.ndarray]:
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    if not isinstance(array, np.ndarray) or not array.size:
        raise ValueError
    is_grey_stack = array.ndim == 3 and array.shape[2] > 4
    if is_grey_stack and _may_have_frames_last(*array.shape):
        raise EdgeError(
            f"{path} has shape {array.shape}, which looks like (height, width, frames). "
            "Save it as (frames, height, width, 1)."
        )
    yield from map(np.asarray, array if is_grey_stack or array.ndim == 4 else [array])


def _may_have_frames_last(first: int, second: int, third: int) -> bool:
    """Tells whether frames-first gives frames of an odd shape, while frames-last gives a more usual one."""
    if first < SMALLEST_SIDE or second <= third <= 2 * second:
        return False
    return abs(math.log(second / first / USUAL_ASPECT)) < abs(math.log(third / second / USUAL_ASPECT))
