"""Reads still frames and masks. Colour is in OpenCV's order (BGR) throughout."""

import hashlib
import itertools
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from natsort import natsorted, ns

from edge.errors import EdgeError

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".pgm", ".npy"}
SMALLEST_SIDE, LARGEST_SIDE = 32, 8192
SIZE_LIMITS = f"Frames must be from {SMALLEST_SIDE}x{SMALLEST_SIDE} to {LARGEST_SIDE}x{LARGEST_SIDE}"
TIFF_PAGES_AT_ONCE = 16  # seeking to a page takes time, holding them all takes memory


def list_files(folder: Path, suffixes: set[str] = IMAGE_SUFFIXES) -> list[Path]:
    """Every such file below `folder`, in natural order, less hidden ones such as macOS's `._` companions."""
    found = []
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir():
            found += list_files(path, suffixes)
        elif path.suffix.lower() in suffixes:
            found.append(path)
    return natsorted(found, alg=ns.PATH | ns.IGNORECASE)


def read_pages(path: Path) -> Iterator[np.ndarray]:
    """Each frame in an image file, at its own depth."""
    try:
        for page in _decode(path):
            yield checked_frame(page, str(path))
    except (cv2.error, ValueError, EOFError) as error:
        if "validateInputImageSize" in str(error):
            raise EdgeError(f"{path} is too large. {SIZE_LIMITS}: crop or split it.") from None
        raise EdgeError(f"{path} is not a readable image. Replace or remove it.") from None
    except OSError as error:
        raise EdgeError(f"{path} cannot be read: {error.strerror}. Check the path.") from None


def read_frame(path: Path) -> np.ndarray:
    pages = read_pages(path)
    frame = next(pages)
    if next(pages, None) is not None:
        raise EdgeError(f"{path} holds several frames. Store labelled frames and masks one to a file.")
    return frame


def read_mask(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """True on targets, at the size of the frame it belongs to."""
    values = read_frame(path)
    if values.ndim == 3:
        values = values.max(axis=2)
    peak = float(values.max())
    # Up to 127 the values are class numbers, such as 0 and 1; above it they are shades with soft edges.
    mask = values > (0.5 if peak <= 127 else 127 if peak <= 255 else peak / 2)
    height, width = shape[:2]
    if mask.shape == (height, width):
        return mask
    if abs(mask.shape[1] / mask.shape[0] * height / width - 1) > 0.02:
        size = f"{mask.shape[1]}x{mask.shape[0]}"
        raise EdgeError(f"{path} is {size} but its frame is {width}x{height}. Save it at the frame's size.")
    return cv2.resize(mask.view(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST_EXACT).view(bool)


def checked_frame(frame: np.ndarray, name: str = "The frame") -> np.ndarray:
    """`frame` as (height, width) or (height, width, 3), in a type that OpenCV converts."""
    if not isinstance(frame, np.ndarray) or frame.dtype.kind not in "buif":
        raise EdgeError(f"{name} is not an array of numbers. Give a NumPy array of pixel values.")
    if frame.ndim == 3 and frame.shape[2] <= 4:
        frame = frame[..., :3] if frame.shape[2] >= 3 else frame[..., 0]
    elif frame.ndim != 2:
        raise EdgeError(f"{name} has shape {frame.shape}. Give (height, width) or (height, width, channels).")
    check_size(frame.shape[1], frame.shape[0], name)
    return frame if frame.dtype in (np.uint8, np.uint16) else frame.astype(np.float32, copy=False)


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


def _decode(path: Path) -> Iterator[np.ndarray]:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        array = np.load(path, mmap_mode="r", allow_pickle=False)
        is_stack = array.ndim == 4 or (array.ndim == 3 and array.shape[2] > 4)
        if not array.size:
            raise ValueError
        yield from map(np.asarray, array if is_stack else [array])
        return
    content = np.asarray(np.memmap(path, mode="r"))
    if suffix not in (".tif", ".tiff"):
        if (image := cv2.imdecode(content, cv2.IMREAD_UNCHANGED)) is None:
            raise ValueError
        yield image
        return
    for start in itertools.count(0, TIFF_PAGES_AT_ONCE):
        pages = cv2.imdecodemulti(content, cv2.IMREAD_UNCHANGED, None, (start, start + TIFF_PAGES_AT_ONCE))[1]
        if not pages and not start:
            raise ValueError
        yield from pages
        if len(pages) < TIFF_PAGES_AT_ONCE:
            return
