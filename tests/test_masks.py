import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from edge.data.images import list_files
from edge.data.masks import read_mask, read_region
from edge.errors import EdgeError

ROWS, COLUMNS = np.mgrid[:48, :64]
FIRST, SECOND = np.hypot(ROWS - 13, COLUMNS - 15) < 3.1, np.hypot(ROWS - 30, COLUMNS - 41) < 2.5
TARGETS = FIRST | SECOND
OUTLINE = cv2.dilate(TARGETS.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool) & ~TARGETS
FRAME_BORDER = np.pad(np.zeros((44, 60), bool), 2, constant_values=True)


def painted(first, second=None, background=0, dtype="u1"):
    values = np.full((*TARGETS.shape, *np.shape(first)), background, dtype)
    values[FIRST], values[SECOND] = first, first if second is None else second
    return values


def with_palette(indices, colours):
    image, palette = Image.fromarray(indices), np.zeros((256, 3), np.uint8)
    palette[list(colours)] = list(colours.values())
    image.putpalette(palette.ravel().tolist())
    return image


def read(path, content, **options):
    if path.suffix == ".npy":
        np.save(path, content)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, content, **options)
    else:
        (content if isinstance(content, Image.Image) else Image.fromarray(content)).save(path, **options)
    return read_mask(path, TARGETS.shape)


CODINGS = {
    "ids.png": painted(1),
    "white.png": painted(255),
    "one-bit.png": TARGETS,
    "wide.png": painted(65535, dtype="u2"),
    "wide-ids.png": painted(1, 300, dtype="u2"),
    "instances.png": painted(1, 2),
    "from-one.png": painted(2, background=1),
    "two-shades.png": painted(127, 255),
    "dark-shade.png": painted(50, 255),
    "soft-edges.png": painted(255) + OUTLINE * np.uint8(90),
    "inverted.png": painted(0, background=255),
    "inverted-ids.png": painted(0, background=1),
    "colours.png": painted((128, 0, 0), (0, 0, 255)),
    "opaque.png": painted((255, 255, 255, 255), background=(0, 0, 0, 255)),
    "alpha.png": painted((255, 255, 255, 255), background=(255, 255, 255, 0)),
    "black-paint.png": painted((0, 0, 0, 255)),
    "highlighter.png": painted((255, 0, 0, 90), background=(9, 9, 9, 0)),
    "grey-alpha.png": painted((255, 255), background=(255, 0)),
    "palette.png": with_palette(painted(1, 2), {1: (128, 0, 0), 2: (0, 128, 0)}),
    "reordered-palette.png": with_palette(painted(0, background=1), {0: (255, 255, 255)}),
    "bool.tif": TARGETS,
    "float.tif": painted(1, dtype="f4"),
    "alpha.tif": painted((255, 255, 255, 255), background=(255, 255, 255, 0)),
    "bool.npy": TARGETS,
    "long.npy": painted(1, 3, dtype="i8"),
}


@pytest.mark.parametrize("name", CODINGS)
def test_a_mask_is_the_same_in_every_coding(tmp_path, name):
    truth = read(tmp_path / name, CODINGS[name])
    np.testing.assert_array_equal(truth.mask, TARGETS)
    assert truth.void is None


@pytest.mark.parametrize("stored", [painted(255), painted(0, background=255), painted(1), painted(0)])
def test_a_min_is_white_tiff_gives_its_targets_whichever_way_its_writer_meant_it(tmp_path, stored):
    truth = read(tmp_path / "mask.tif", stored, photometric="miniswhite")
    np.testing.assert_array_equal(truth.mask, stored != stored[0, 0])


@pytest.mark.parametrize("void", [OUTLINE, FRAME_BORDER, ROWS > 40])
@pytest.mark.parametrize("name", ["ids.png", "from-one.png", "voc.png", "voc-rgb.png", "palette.png", "negative.npy"])
def test_void_pixels_count_neither_way(tmp_path, name, void):
    ids = np.where(void, 255, painted(1)).astype(np.uint8)
    voc = with_palette(ids, {1: (128, 0, 0), 255: (224, 224, 192)})
    content = {
        "ids.png": ids,
        "from-one.png": ids + ~void,
        "voc.png": voc,
        "voc-rgb.png": voc.convert("RGB"),
        "palette.png": with_palette(ids, {1: (255, 0, 0), 255: (255, 255, 255)}),
        "negative.npy": ids.view(np.int8),
    }
    truth = read(tmp_path / name, content[name])
    np.testing.assert_array_equal([truth.mask, truth.void], [TARGETS, void])


def test_one_pixel_inside_a_void_outline_is_a_target_and_a_stray_one_is_not(tmp_path):
    values = np.zeros(TARGETS.shape, np.uint8)
    values[4:7, 4:7], values[5, 5] = 255, 1
    assert np.argwhere(read(tmp_path / "dot.png", values).mask).tolist() == [[5, 5]]
    values = painted(255)
    values[40, 5] = 1
    np.testing.assert_array_equal(read(tmp_path / "stray.png", values).mask, TARGETS)


def test_classes_that_touch_are_both_targets(tmp_path):
    values = np.zeros(TARGETS.shape, np.uint8)
    values[5:9, 5:9], values[5:9, 9:13] = 255, 100
    np.testing.assert_array_equal(read(tmp_path / "mask.png", values).mask, values > 0)


@pytest.mark.parametrize("quality", [75, 95])
@pytest.mark.parametrize(
    "content",
    [painted(255), painted(127, 255), painted(0, background=255), painted((128, 0, 0)), painted((0, 0, 255))],
)
def test_a_jpeg_mask_keeps_its_targets_area(tmp_path, content, quality):
    mask = read(tmp_path / "mask.jpg", content, quality=quality).mask
    assert np.count_nonzero(mask != TARGETS) <= 0.15 * TARGETS.sum()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("white.png", painted(255, background=255), "inverted"),
        ("border.png", FRAME_BORDER * np.uint8(255), "void border"),
        ("trimap.png", painted(1, background=2) + OUTLINE, "0 for the background"),
        ("ids.jpg", painted(3), "JPEG"),
        ("tall.png", np.zeros((64, 48), np.uint8), "is 48x64 but its frame is 64x48"),
    ],
)
def test_a_mask_that_could_mean_two_things_is_refused(tmp_path, name, content, cause):
    with pytest.raises(EdgeError, match=f"{name}.*{cause}"):
        read(tmp_path / name, content)


def test_a_region_to_ignore_may_cover_most_of_the_frame(tmp_path):
    Image.fromarray(painted(0, background=255)).save(tmp_path / "region.png")
    np.testing.assert_array_equal(read_region(tmp_path / "region.png", TARGETS.shape), ~TARGETS)


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["IRSTD-1K/IRSTD1k_Label", "SIRST/masks", "NUDT-SIRST/masks", "COD-samples/GT"])
def test_published_masks_read_as_their_publishers_score_them(real_data, folder):
    paths = list_files(real_data / folder)
    assert len(paths) > 60
    for path in paths:
        expected = np.asarray(Image.open(path).convert("L")) > 127
        truth = read_mask(path, expected.shape)
        assert truth.void is None and np.array_equal(truth.mask, expected), path
