import shutil

import pytest

from edge.data.datasets import load_dataset
from edge.data.demo import write_demo
from edge.errors import EdgeError


@pytest.fixture
def data(tmp_path):
    return write_demo(tmp_path / "set", (14, 3, 3), (32, 32))


def names(samples):
    return [sample.image.stem for sample in samples]


def without_lists(data):
    for path in data.glob("*.txt"):
        path.unlink()
    return data


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("SIRST", (256, 85, 86)),
        ("NUDT-SIRST", (596, 67, 664)),
        ("IRSTD-1K", (640, 80, 80)),
        ("COD-samples", (53, 7, 7)),
    ],
)
def test_the_published_layouts_load_as_they_are(real_data, name, counts):
    splits = load_dataset(real_data / name)
    assert (len(splits.train), len(splits.tune), len(splits.test)) == counts


def test_sirsts_oversized_mask_lines_up(real_data):
    frame, mask = next(s for s in load_dataset(real_data / "SIRST").test if s.image.stem == "Misc_111").read()
    assert mask.shape == frame.shape[:2] == (220, 325) and frame[mask].mean() > frame.mean() + 20


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffscene17\r\nscene18\r\n\r\nscene19",
        " scene17.png \nSCENE18.PNG\n\nimages\\scene19.png\n",
        './scene17\n"scene18"\n# the last one\nscene19\nscene19\n',
    ],
)
def test_lists_as_people_save_them(data, text):
    (data / "test.txt").write_bytes(text.encode())
    assert names(load_dataset(data).test) == ["scene17", "scene18", "scene19"]


def test_masks_may_have_a_suffix_and_another_extension(data):
    (data / "masks/scene0.png").rename(data / "masks/scene0_mask.BMP")
    assert load_dataset(data).train[0].mask.name == "scene0_mask.BMP"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: (d / "masks/scene3.png").unlink(), r"scene3.png has no mask. Add .*masks/scene3.png"),
        (lambda d: (d / "test.txt").write_text("scene17\nscene2\n"), "scene2.png is in both the training and the test"),
        (lambda d: (d / "test.txt").write_text("scene17\nghost\n"), "test.txt, line 2: 'ghost' is not in"),
        (lambda d: (d / "test.txt").write_text("scene17", "utf-16"), "test.txt is not UTF-8"),
        (lambda d: (d / "test.txt").write_text("\n"), "lists no frames"),
        (lambda d: shutil.copy(d / "images/scene1.png", d / "images/scene1.jpg"), "have the same name"),
        (lambda d: shutil.rmtree(d / "masks"), "has no masks/ folder"),
        (lambda d: [path.unlink() for path in (d / "images").iterdir()], "holds no images"),
    ],
)
def test_a_fault_is_named(data, spoil, message):
    spoil(data)
    with pytest.raises(EdgeError, match=message):
        load_dataset(data)


def test_with_no_lists_the_split_is_fixed_by_the_names(data, tmp_path):
    splits, moved = load_dataset(without_lists(data)), load_dataset(shutil.copytree(data, tmp_path / "elsewhere"))
    assert (len(splits.train), len(splits.tune), len(splits.test)) == (16, 2, 2)
    assert len(set(names(splits.train + splits.tune + splits.test))) == 20
    assert names(splits.test) == names(moved.test)


@pytest.mark.parametrize("recordings", [1, 5])
def test_neighbouring_frames_stay_together(data, recordings):
    for folder in (without_lists(data) / "images", data / "masks"):
        for number in range(20):
            (folder / f"clip{number % recordings}").mkdir(exist_ok=True)
            (folder / f"scene{number}.png").rename(folder / f"clip{number % recordings}/scene{number}.png")
    splits = load_dataset(data)
    if recordings == 1:
        assert names(splits.test + splits.tune) == ["scene16", "scene17", "scene18", "scene19"]
    else:
        assert [len({s.recording for s in part}) for part in (splits.train, splits.tune, splits.test)] == [3, 1, 1]
