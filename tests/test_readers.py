import io
import os

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from edge.data.images import list_files, read_frame, read_pages
from edge.data.preprocess import Preprocessing
from edge.data.raw import RawFormat
from edge.errors import EdgeError


def save_palette(path, grey):
    order = np.random.default_rng(0).permutation(256).astype(np.uint8)  # so that an index is not its grey level
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[grey])
    image.putpalette(np.repeat(order, 3).tolist())
    image.save(path)


def saved_as(mode):
    return lambda path, grey: Image.fromarray(grey).convert(mode).save(path)


LOSSLESS_FORMS = {
    "grey.png": saved_as("L"),
    "colour 熱 ü.PNG": saved_as("RGB"),
    "alpha.png": saved_as("RGBA"),
    "grey-alpha.png": saved_as("LA"),
    "palette.png": save_palette,
    "palette.bmp": save_palette,
    "palette.tif": save_palette,
    "colour.bmp": saved_as("RGB"),
    "colour 熱.TIFF": saved_as("RGB"),
    "wide.png": lambda path, grey: Image.fromarray(grey * np.uint16(257)).save(path),
    "wide.tif": lambda path, grey: tifffile.imwrite(path, grey.astype(np.uint16)),
    "unit.tif": lambda path, grey: tifffile.imwrite(path, grey / np.float32(255)),
    "double.tif": lambda path, grey: tifffile.imwrite(path, grey.astype(float)),
    "zstd.tif": lambda path, grey: tifffile.imwrite(path, grey, compression="zstd"),
    "half.tif": lambda path, grey: tifffile.imwrite(path, grey.astype(np.float16)),
    "big-endian.tif": lambda path, grey: tifffile.imwrite(path, grey * np.uint16(257), byteorder=">"),
    "white.tif": lambda path, grey: tifffile.imwrite(path, ~grey, photometric="miniswhite"),
    "white16.tif": lambda path, grey: tifffile.imwrite(path, ~(grey * np.uint16(257)), photometric="miniswhite"),
    "planar.tif": lambda path, grey: tifffile.imwrite(
        path, np.stack([grey * np.uint16(257)] * 3), photometric="rgb", planarconfig="separate"
    ),
    "grey-alpha.tif": lambda path, grey: tifffile.imwrite(
        path, np.dstack([grey, ~grey]) * np.uint16(257), photometric="minisblack", extrasamples=["unassalpha"]
    ),
    "a-png.tiff": lambda path, grey: Image.fromarray(grey).save(path, "PNG"),
    "bytes.npy": np.save,
    "long.npy": lambda path, grey: np.save(path, np.asfortranarray(grey.astype(">i8"))),
    "channel.npy": lambda path, grey: np.save(path, grey[..., None] / 255),
}


@pytest.mark.parametrize("name", LOSSLESS_FORMS)
@settings(max_examples=5)
@given(seed=st.integers(0, 99), height=st.integers(32, 50), width=st.integers(32, 50))
def test_a_picture_is_the_same_in_every_lossless_form(tmp_path_factory, name, seed, height, width):
    grey = np.random.default_rng(seed).integers(0, 256, (height, width), np.uint8)
    LOSSLESS_FORMS[name](path := tmp_path_factory.mktemp("forms") / name, grey)
    np.testing.assert_array_equal(Preprocessing().levels(read_frame(path)), grey)


STACK = np.random.default_rng(0).integers(0, 16384, (35, 64, 80), np.uint16)


def save_with_thumbnails(path, stack, subfiletype):
    with tifffile.TiffWriter(path) as tiff:
        for frame in stack:
            tiff.write(frame, metadata=None)
            tiff.write(frame[::2, ::2], subfiletype=subfiletype, metadata=None)


def save_page_by_page(path, stack):
    first, *others = map(Image.fromarray, stack)
    first.save(path, save_all=True, append_images=others, compression="tiff_lzw")


STACK_FORMS = {
    "stack.npy": np.save,
    "stack.tif": tifffile.imwrite,
    "pages.tif": save_page_by_page,
    "big.tif": lambda path, stack: tifffile.imwrite(path, stack, bigtiff=True, compression="zlib"),
    "imagej.tif": lambda path, stack: tifffile.imwrite(path, stack, imagej=True),
    "imagej-one-directory.tif": lambda path, stack: tifffile.imwrite(path, stack, imagej=True, truncate=True),
    "one-directory.tif": lambda path, stack: tifffile.imwrite(path, stack, truncate=True),
    "flagged-thumbnails.tif": lambda path, stack: save_with_thumbnails(path, stack, 1),
    "thumbnails.tif": lambda path, stack: save_with_thumbnails(path, stack, 0),
}


@pytest.mark.parametrize("name", STACK_FORMS)
def test_a_stack_comes_in_order_at_full_depth_and_one_that_is_cut_is_named(tmp_path, name):
    path = tmp_path / name
    STACK_FORMS[name](path, STACK)
    np.testing.assert_array_equal(list(read_pages(path)), STACK)
    content = path.read_bytes()
    for kept in (0.2, 0.5, 0.93):
        path.write_bytes(content[: int(kept * len(content))])
        with pytest.raises(EdgeError, match=f"{name} (breaks off|is not a readable image)"):
            list(read_pages(path))


def test_a_tiff_in_colour_is_bgr_and_one_of_several_bands_is_refused(tmp_path):
    planes = STACK[:3]
    tifffile.imwrite(tmp_path / "rgb.tif", planes, photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(read_frame(tmp_path / "rgb.tif"), np.dstack(planes[::-1]))
    tifffile.imwrite(tmp_path / "bands.tif", planes, photometric="minisblack", planarconfig="separate")
    with pytest.raises(EdgeError, match="3 bands"):
        read_frame(tmp_path / "bands.tif")


@pytest.mark.parametrize("shape", [(256, 320, 40), (96, 96, 40), (120, 160, 1000), (64, 80, 10)])
def test_an_array_with_its_frames_last_is_refused(tmp_path, shape):
    np.save(tmp_path / "last.npy", np.zeros(shape, np.uint8))
    with pytest.raises(EdgeError, match=r"looks like \(height, width, frames\)"):
        next(read_pages(tmp_path / "last.npy"))


@pytest.mark.parametrize("shape", [(40, 256, 320), (96, 96, 96), (500, 160, 120), (5, 100, 40), (256, 320, 40, 1)])
def test_an_array_with_its_frames_first_is_read(tmp_path, shape):
    np.save(tmp_path / "first.npy", np.zeros(shape, np.uint8))
    assert [frame.shape for frame in read_pages(tmp_path / "first.npy")] == [shape[1:3]] * shape[0]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_frame_is_turned_as_a_viewer_turns_it(tmp_path, suffix, orientation):
    image = Image.fromarray(np.add.outer(np.arange(40), 4 * np.arange(48)).astype(np.uint8))
    exif = image.getexif()
    exif[0x0112] = orientation
    image.save(tmp_path / f"turned{suffix}", exif=exif)
    image.info["exif"] = exif.tobytes()
    shown = np.asarray(ImageOps.exif_transpose(image), int)
    assert np.abs(read_frame(tmp_path / f"turned{suffix}") - shown).max() <= 3


def test_links_are_followed_but_list_no_frame_twice(tmp_path):
    for name in ("frames/day/a.png", "elsewhere/b.png", "beside.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    links = {"again": "day", "day/loop": "..", "day/self": ".", "up": "..", "far": "../elsewhere", "knot": "knot"}
    for name, target in links.items():
        (tmp_path / "frames" / name).symlink_to(target)
    found = list_files(tmp_path / "frames")
    assert [path.relative_to(tmp_path / "frames").as_posix() for path in found] == ["day/a.png", "far/b.png"]


def test_a_name_that_is_not_utf_8_can_be_read(tmp_path):
    grey = np.full((32, 32), 7, np.uint8)
    for suffix in (".png", ".tif"):
        Image.fromarray(grey).save(path := tmp_path / os.fsdecode(b"caf\xe9" + suffix.encode()))
        np.testing.assert_array_equal(read_frame(path), grey)


def test_folders_come_in_natural_order_without_strays(tmp_path):
    for name in ("f10.png", "f2.PNG", "F3.tif", "Thumbs.db", "._f2.PNG", ".DS_Store", "notes.txt"):
        (tmp_path / name).touch()
    assert [path.name for path in list_files(tmp_path)] == ["f2.PNG", "F3.tif", "f10.png"]


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp", ".tif", ".npy"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_an_empty_or_truncated_file_is_named(tmp_path, suffix, kept):
    grey, path = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8), tmp_path / f"bad{suffix}"
    np.save(path, grey) if suffix == ".npy" else Image.fromarray(grey).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(EdgeError, match=f"bad{suffix} is not a readable image"):
        read_frame(path)


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(EdgeError, match="not a readable image"):
        read_frame(tmp_path / "objects.npy")


@pytest.mark.parametrize(("kind", "dtype"), [("u8", "u1"), ("u16", "<u2"), ("u16be", ">u2"), ("f32", "<f4")])
def test_raw_frames_are_read_and_a_partial_one_is_an_error(kind, dtype):
    frames = np.random.default_rng(0).integers(0, 250, (2, 32, 40)).astype(dtype)
    reader = RawFormat.parse(f"40x32:{kind}").read(io.BytesIO(frames.tobytes() + b"xyz"), "input")
    np.testing.assert_array_equal([next(reader), next(reader)], frames)
    with pytest.raises(EdgeError, match="ends 3 bytes into frame 2"):
        next(reader)


@pytest.mark.slow
def test_the_real_high_bit_depth_files_keep_their_counts(real_data):
    frame = read_frame(real_data / "thermal16/radiometric.tiff")
    assert (frame.min(), frame.max()) == (6743, 7077)
    levels = Preprocessing().levels(read_frame(real_data / "thermal16/street/0000.tiff"))
    assert levels.shape == (512, 640) and len(np.unique(levels)) > 500 and np.ptp(levels) > 100


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Misc_23", "Misc_73", "Misc_138", "Misc_139", "Misc_140"])
def test_sirsts_palette_frames_give_grey_levels_not_indices(real_data, name):
    path = real_data / f"SIRST/images/{name}.png"
    assert np.abs(Preprocessing().levels(read_frame(path)).astype(int) - Image.open(path).convert("L")).max() <= 1
