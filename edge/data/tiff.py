"""Reads the frames of a TIFF file as a viewer shows them."""

import logging
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from tifffile import PHOTOMETRIC, TiffFile, TiffPage

from edge.errors import EdgeError

# For each value of the Orientation tag: whether to swap the axes, and then the step along the rows and the columns.
ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # Damage is raised here, in plainer words.


def tiff_pages(path: Path, check_size: Callable[[int, int, str], None]) -> Iterator[np.ndarray]:
    """Yields grey, grey and alpha, BGR or BGRA frames. `check_size` sees each size before its pixels are decoded."""
    count = 0
    with TiffFile(path) as tiff:
        promised = _promised_frames(tiff)
        is_one_directory = promised > 1 and not tiff.pages.is_multipage and tiff.pages.first.is_final
        for page in _repeated_directory(tiff, promised) if is_one_directory else _full_size_pages(tiff):
            check_size(page.imagewidth, page.imagelength, str(path))
            if max(np.add(page.dataoffsets, page.databytecounts)) > tiff.filehandle.size:
                break
            count += 1
            yield _upright(_as_shown(page, path), page)
        else:
            if count >= promised and not _links_past_its_end(tiff):
                return
    if not count:
        raise EOFError
    raise EdgeError(f"{path} breaks off after {count} frames. Copy it again.")


def is_min_is_white(path: Path) -> bool:
    with TiffFile(path) as tiff:
        return tiff.pages.first.photometric == PHOTOMETRIC.MINISWHITE


def _promised_frames(tiff: TiffFile) -> int:
    """ImageJ and others write only one directory for a large stack, and give the count in its description."""
    if tiff.is_imagej:
        return int((tiff.imagej_metadata or {}).get("images", 1))
    if not tiff.pages.is_multipage and (tiff.is_shaped or tiff.is_stk):
        return int(tiff.series[0].size // tiff.pages.first.size)
    return 1


def _repeated_directory(tiff: TiffFile, count: int) -> Iterator[TiffPage]:
    """Yields the one directory again and again, pointing at each frame's pixels in turn."""
    page = tiff.pages.first
    for _ in range(count):
        yield page
        page.dataoffsets = tuple(offset + page.nbytes for offset in page.dataoffsets)


def _full_size_pages(tiff: TiffFile) -> Iterator[TiffPage]:
    """Passes over thumbnails and a pyramid's smaller copies, whether or not their writer flagged them."""
    first = None
    for entry in tiff.pages:
        page = entry.aspage()
        if page.is_reduced or page.is_mask:
            continue
        first = first or page
        scale = page.imagewidth / first.imagewidth
        is_smaller_copy = scale < 0.6 and abs(page.imagelength - scale * first.imagelength) <= 1
        if not is_smaller_copy:
            yield page


def _links_past_its_end(tiff: TiffFile) -> bool:
    """The last directory of a whole file links to no further one."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return bool(struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))[0])


def _as_shown(page: TiffPage, path: Path) -> np.ndarray:
    pixels = page.asarray(maxworkers=1)
    if page.axes.startswith("S"):  # Each channel is stored as a plane of its own.
        pixels = np.moveaxis(pixels, 0, -1)
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        palette = page.colormap[::-1].T
        return (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)[pixels.astype(np.intp)]
    if page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR):
        return pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
    is_grey = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    if is_grey and page.samplesperpixel > 2 and (pixels == pixels[..., :1]).all():
        pixels = pixels[..., 0]
    elif not is_grey or page.samplesperpixel > 2:
        raise EdgeError(f"{path} has {page.samplesperpixel} bands that are neither grey nor RGB. Save one band alone.")
    if page.photometric == PHOTOMETRIC.MINISWHITE and "PhotometricInterpretation" in page.tags:
        grey = pixels if pixels.ndim == 2 else pixels[..., 0]
        grey[...] = (2**page.bitspersample - 1 if grey.dtype.kind in "bu" else np.nanmax(grey)) - grey
    return pixels


def _upright(pixels: np.ndarray, page: TiffPage) -> np.ndarray:
    swaps, row_step, column_step = ORIENTATIONS.get(page.tags.valueof("Orientation"), (False, 1, 1))
    if swaps:
        pixels = pixels.swapaxes(0, 1)
    return np.ascontiguousarray(pixels[::row_step, ::column_step])
