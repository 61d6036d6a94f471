"""Reads masks in the codings that labelling tools write, and refuses those that could mean two things."""

from pathlib import Path

import cv2
import numpy as np

from edge.data import images
from edge.data.labels import Truth
from edge.errors import EdgeError

WHITE = 255
LARGEST_ID = 32  # Beside white, values up to this are class ids, and higher ones are shades of grey.
VOID_IDS = (255, 65535)
VOID_COLOUR = (192, 224, 224)  # Pascal VOC's, as BGR
MOST_CLASS_SHADES = 16  # More shades than this come from soft edges or lossy compression.
FAINTEST_JPEG_MARK = 8
WHOLE_BORDER, INVERTED_SHARE = 0.9, 0.75  # the shares of the frame's border, and of its area
JPEG_SUFFIXES = {".jpg", ".jpeg"}


def read_mask(path: Path, shape: tuple[int, ...]) -> Truth:
    """Returns the targets, and any void pixels, at the size of the frame that they belong to."""
    values, void = _read_values(path)
    if _has_void_id(values):
        void |= values == values.max()
    values = _on_a_zero_background(values, void, path)
    values[void] = 0
    mask = _marked(values, path)
    if _border_share(mask) > WHOLE_BORDER:
        raise EdgeError(
            f"{path} marks the frame's whole border, so it may be inverted or have a void border. "
            "Save it with 0 for the background, 1 for targets and 255 for void pixels."
        )
    return Truth(mask=_fitted(mask, shape, path), void=_fitted(void, shape, path) if void.any() else None)


def read_region(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """Returns whatever is painted in, which may be most of the frame or its whole border."""
    values, void = _read_values(path)
    return _fitted(_marked(values, path) | void, shape, path)


def _read_values(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Returns one whole number for each pixel, and the pixels that the file itself marks as void."""
    pixels = _read_layers(path)
    void = np.zeros(pixels.shape[:2], bool)
    if pixels.ndim == 3 and pixels.shape[2] in (2, 4):
        pixels = _without_alpha(pixels)
    if pixels.ndim == 3:
        if pixels.shape[2] == 3 and pixels.dtype == np.uint8:
            void = cv2.inRange(np.ascontiguousarray(pixels), VOID_COLOUR, VOID_COLOUR) > 0
        pixels = np.maximum.reduce(list(np.moveaxis(pixels, 2, 0)))
    if pixels.dtype.kind in "if":
        void |= ~(pixels >= 0)  # These are negative ids and NaN.
        pixels = np.where(void, 0, pixels)
        if 0 < pixels.max() <= 1 and pixels.dtype.kind == "f":
            pixels = pixels * WHITE
        pixels = np.rint(pixels.astype(np.float32)).clip(0, 65535)
    values = pixels.astype(np.uint8 if pixels.max() <= WHITE else np.uint16)
    values[void] = 0
    return values, void


def _read_layers(path: Path) -> np.ndarray:
    """Returns the picture with its alpha channel, if it has one."""
    if path.suffix.lower() == ".npy" or images.is_tiff(path):
        return images.read_frame(path, keep_alpha=True)

    from PIL import Image, ImageOps

    with images.decoding(path), Image.open(path) as image:
        images.check_size(*image.size, str(path))
        if image.format == "JPEG":
            image.draft("L", None)  # JPEG smears colour over neighbouring pixels, but keeps brightness sharp.
        elif image.mode != "P" and not image.has_transparency_data:
            return images.read_frame(path)
        upright = ImageOps.exif_transpose(image)
        stored = np.asarray(upright)
        if upright.mode in ("L", "I;16") or (upright.mode == "P" and _has_void_id(stored)):
            return stored
        return cv2.cvtColor(np.asarray(upright.convert("RGBA")), cv2.COLOR_RGBA2BGRA)


def _without_alpha(pixels: np.ndarray) -> np.ndarray:
    """The alpha channel is the mask if marks were painted on a clear layer, or if the colours say nothing."""
    colour, alpha = pixels[..., :-1], pixels[..., -1]
    if alpha.min() == alpha.max():
        return colour
    is_clear = alpha == 0
    if is_clear.mean() > 0.5 or (colour == colour[0, 0]).all():
        return alpha
    return colour * ~is_clear[..., None]


def _has_void_id(values: np.ndarray) -> bool:
    """Tells class ids beside a void id from white targets beside a stray dark pixel, which real data sets have."""
    peak = int(values.max())
    if peak not in VOID_IDS:
        return False
    is_id = (values > 0) & (values < peak)
    ids = values[is_id]
    if not ids.size or ids.max() > LARGEST_ID:
        return False
    touches_background = cv2.erode(values, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))) == 0
    is_stray = len(np.unique(ids)) == ids.size and touches_background[is_id].all()
    return not is_stray


def _on_a_zero_background(values: np.ndarray, void: np.ndarray, path: Path) -> np.ndarray:
    """Undoes the two codings whose background is not 0: ids that count from 1, and dark marks on white."""
    known = values[~void] if void.any() else values
    if not known.size:
        return values
    darkest, brightest = known.min(), known.max()
    if 0 < darkest <= LARGEST_ID and np.mean(known == darkest) > 0.5:
        return values - darkest
    is_bright = values > brightest // 2
    if _border_share(is_bright) <= WHOLE_BORDER or is_bright.mean() < INVERTED_SHARE:
        return values
    if darkest == brightest:
        from edge.data.tiff import is_min_is_white

        # TIFF writers tag two-level pictures as min-is-white, which shows an empty mask as white.
        return np.zeros_like(values) if images.is_tiff(path) and is_min_is_white(path) else values
    has_classes = brightest <= LARGEST_ID and darkest + 1 < brightest  # The background could be any of them.
    return values if has_classes else brightest - values


def _marked(values: np.ndarray, path: Path) -> np.ndarray:
    peak = int(values.max())
    if path.suffix.lower() in JPEG_SUFFIXES:
        if 0 < peak < FAINTEST_JPEG_MARK:
            raise EdgeError(f"{path} holds class ids, which JPEG compression changes. Export the masks as PNG.")
        return _above_half_height(values)
    if peak <= WHITE // 2:
        return values > 0
    shades, areas = np.unique(values[values > 0], return_counts=True)
    if len(shades) == 1:
        return values > 0
    if len(shades) > MOST_CLASS_SHADES:
        return _above_half_height(values)
    # A shade that is only found beside a brighter one is a soft edge, and one on a single pixel is a slip.
    classes = np.unique(values[(values == cv2.dilate(values, np.ones((3, 3), np.uint8))) & (values > 0)])
    classes = np.intersect1d(classes, shades[areas > 1])
    if peak <= WHITE:
        classes = classes[classes > LARGEST_ID]
    return (values > peak // 2) | np.isin(values, classes)


def _above_half_height(values: np.ndarray) -> np.ndarray:
    """Cuts each blob at half of its own peak, so that a darker class is kept. Compression ripples stay far below."""
    count, blobs = cv2.connectedComponents((values > values.max() // 4).view(np.uint8))
    inside = blobs > 0
    peaks = np.zeros(count, values.dtype)
    np.maximum.at(peaks, blobs[inside], values[inside])
    return inside & (values > peaks[blobs] // 2) & (peaks[blobs] > values.max() // 3)


def _border_share(mask: np.ndarray) -> float:
    return float(np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]]).mean())


def _fitted(mask: np.ndarray, shape: tuple[int, ...], path: Path) -> np.ndarray:
    height, width = shape[:2]
    if mask.shape == (height, width):
        return mask
    if abs(mask.shape[1] / mask.shape[0] * height / width - 1) > 0.02:
        size = f"{mask.shape[1]}x{mask.shape[0]}"
        raise EdgeError(f"{path} is {size} but its frame is {width}x{height}. Save it at the frame's size.")
    return cv2.resize(mask.view(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST_EXACT).view(bool)
