import io
import os

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edge.data.images import list_files, read_frame, read_mask, read_pages
from edge.data.preprocess import Preprocessing
from edge.data.raw import RawFormat
from edge.data.video import read_video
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
    "bytes.npy": np.save,
    "long.npy": lambda path, grey: np.save(path, np.asfortranarray(grey.astype(">i8"))),
    "channel.npy": lambda path, grey: np.save(path, grey[..., None] / 255),
}


@pytest.mark.parametrize("name", LOSSLESS_FORMS)
@given(seed=st.integers(0, 99), height=st.integers(32, 50), width=st.integers(32, 50))
def test_a_picture_is_the_same_in_every_lossless_form(tmp_path_factory, name, seed, height, width):
    grey = np.random.default_rng(seed).integers(0, 256, (height, width), np.uint8)
    LOSSLESS_FORMS[name](path := tmp_path_factory.mktemp("forms") / name, grey)
    np.testing.assert_array_equal(Preprocessing().levels(read_frame(path)), grey)


@pytest.mark.parametrize("count", [32, 35])
def test_pages_and_stacks_come_in_order_at_full_depth(tmp_path, count):
    stack = np.random.default_rng(0).integers(0, 16384, (count, 32, 40), np.uint16)
    tifffile.imwrite(tmp_path / "stack.tif", stack)
    np.save(tmp_path / "stack.npy", stack)
    for name in ("stack.tif", "stack.npy"):
        np.testing.assert_array_equal(list(read_pages(tmp_path / name)), stack)


def test_a_16_bit_video_keeps_its_depth(tmp_path):
    frames = np.random.default_rng(0).integers(7000, 8000, (3, 32, 48), np.uint16)
    options = [cv2.VIDEOWRITER_PROP_DEPTH, cv2.CV_16U, cv2.VIDEOWRITER_PROP_IS_COLOR, 0]
    video = cv2.VideoWriter(
        str(tmp_path / "a.mkv"), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"FFV1"), 9, (48, 32), options
    )
    for frame in frames:
        video.write(frame)
    video.release()
    np.testing.assert_array_equal(list(read_video(tmp_path / "a.mkv")), frames)


def test_a_name_that_is_not_utf_8_can_be_read(tmp_path):
    grey = np.full((32, 32), 7, np.uint8)
    for suffix in (".png", ".tif"):
        Image.fromarray(grey).save(path := tmp_path / os.fsdecode(b"caf\xe9" + suffix.encode()))
        np.testing.assert_array_equal(read_frame(path), grey)
    with pytest.raises(EdgeError, match="not UTF-8"):
        next(read_video(path.with_suffix(".mp4")))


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


@pytest.mark.parametrize(("on", "dtype"), [(1, "u1"), (255, "u1"), (65535, "u2"), ((0, 0, 128), "u1")])
def test_masks_in_any_common_coding_are_the_same(tmp_path, on, dtype):
    values = np.zeros((32, 32, np.size(on)), dtype)
    values[3:5, 7] = on
    cv2.imwrite(str(tmp_path / "mask.png"), values)
    assert np.argwhere(read_mask(tmp_path / "mask.png", (32, 32))).tolist() == [[3, 7], [4, 7]]


def test_a_mask_of_another_shape_is_refused(tmp_path):
    cv2.imwrite(str(tmp_path / "mask.png"), np.zeros((32, 64), np.uint8))
    with pytest.raises(EdgeError, match="is 64x32 but its frame is 32x64"):
        read_mask(tmp_path / "mask.png", (64, 32))


@pytest.mark.parametrize(("kind", "dtype"), [("u8", "u1"), ("u16", "<u2"), ("u16be", ">u2"), ("f32", "<f4")])
def test_raw_frames_are_read_and_a_partial_one_is_an_error(kind, dtype):
    frames = np.random.default_rng(0).integers(0, 250, (2, 32, 40)).astype(dtype)
    reader = RawFormat.parse(f"40x32:{kind}").read(io.BytesIO(frames.tobytes() + b"xyz"), "input")
    np.testing.assert_array_equal([next(reader), next(reader)], frames)
    with pytest.raises(EdgeError, match="ends 3 bytes into frame 2"):
        next(reader)


def test_the_real_deep_files_keep_their_counts(real_data):
    frame = read_frame(real_data / "thermal16/radiometric.tiff")
    assert (frame.min(), frame.max()) == (6743, 7077)
    levels = Preprocessing().levels(read_frame(real_data / "thermal16/street/0000.tiff"))
    assert levels.shape == (512, 640) and len(np.unique(levels)) > 500 and np.ptp(levels) > 100


@pytest.mark.parametrize("name", ["Misc_23", "Misc_73", "Misc_138", "Misc_139", "Misc_140"])
def test_sirsts_palette_frames_give_grey_levels_not_indices(real_data, name):
    path = real_data / f"SIRST/images/{name}.png"
    assert np.abs(Preprocessing().levels(read_frame(path)).astype(int) - Image.open(path).convert("L")).max() <= 1
