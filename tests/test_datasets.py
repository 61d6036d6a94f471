import shutil
from pathlib import Path

import numpy as np
import pytest

from edge.data import clips
from edge.data.datasets import load_dataset, load_datasets
from edge.data.demo import demo_clip, write_demo, write_demo_clip
from edge.data.roles import hold_out
from edge.data.samples import Sample, TrainedOn, identify, read_samples, runs, training_keys
from edge.data.unlabelled import load_unlabelled, split_unlabelled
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("SIRST", (256, 85, 86)),
        ("NUDT-SIRST", (596, 67, 664)),
        ("IRSTD-1K", (640, 80, 80)),
        ("COD-samples", (53, 7, 7)),
        ("Halmstad", (46193, 5866, 13005)),
    ],
)
def test_the_published_layouts_load_as_they_are(real_data, name, counts):
    splits = load_dataset(real_data / name)
    assert (len(splits.train), len(splits.tune), len(splits.test)) == counts


@pytest.mark.slow
def test_sirsts_oversized_mask_lines_up(real_data):
    sample = next(s for s in load_dataset(real_data / "SIRST").test if s.image.stem == "Misc_111")
    frame, mask = sample.frame(), sample.truth().mask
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
        (lambda d: (d / "test.txt").rename(d / "masks/test.txt"), "test.txt looks like a list of frames"),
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


@pytest.mark.parametrize("name", ["splits/test.txt", "test.txt.txt", "ImageSets/Main/TEST.TXT"])
def test_a_test_list_is_found_where_people_put_it(data, name):
    (data / name).parent.mkdir(parents=True, exist_ok=True)
    (data / "test.txt").rename(data / name)
    assert names(load_dataset(data).test) == ["scene17", "scene18", "scene19"]


def test_the_order_of_a_list_does_not_matter(data):
    (data / "val.txt").unlink()
    before = load_dataset(data)
    (data / "train.txt").write_text("\n".join(reversed((data / "train.txt").read_text().split())))
    assert load_dataset(data) == before


@pytest.mark.parametrize("lengths", [(1000, 20, 20), (20, 1000, 20), (20, 20, 1000), (20, 20, 20, 1000, 20)])
def test_a_long_recording_is_left_to_train_on(lengths):
    samples = [
        Sample(f"{s}/{n}", Path(str(n)), scene=str(s)) for s, length in enumerate(lengths) for n in range(length)
    ]
    tune, test, train = hold_out(samples, [0.1, 0.1])
    assert len(train) >= 1000 and len(tune) >= 20 and len(test) >= 20


def clip_in(path, count=10, number=0):
    return write_demo_clip(path, demo_clip(count, 48, 40, number, targets=1))


@pytest.mark.parametrize("scenes", [1, 3])
def test_scenes_stay_in_one_role_and_so_do_clips_if_scenes_are_too_few(tmp_path, scenes):
    for number in range(6):
        clip_in(tmp_path / f"scene{number % scenes}/{number}.mkv", 2, number)
    splits = load_dataset(tmp_path)
    parts = splits.train, splits.tune, splits.test
    assert all(parts) and sum(len({sample.recording for sample in part}) for part in parts) == 6
    assert [len({sample.scene for sample in part}) for part in parts] == [1, 1, 1]
    assert len({part[0].scene for part in parts}) == scenes


def test_a_video_is_decoded_once_and_only_when_it_is_read(tmp_path, monkeypatch):
    splits, opened, read_video = load_dataset(clip_in(tmp_path / "clip.mkv")), [], clips.read_video
    monkeypatch.setattr(clips, "read_video", lambda path: opened.append(path) or read_video(path))
    samples = splits.train + splits.test + splits.tune
    assert len(set(identify(samples))) == 10 and not opened
    clip = list(demo_clip(10, 48, 40, targets=1))
    for (sample, frame, truth), (expected, labels) in zip(read_samples(samples), clip, strict=True):
        assert np.array_equal(frame, expected) and truth == labels and sample.fps == 30
    assert len(opened) == 1
    assert all(np.array_equal(samples[index].frame(), clip[index][0]) for index in (7, 2, 2, 5))


def test_one_key_records_which_part_of_a_video_was_trained_on(tmp_path, data):
    splits = load_datasets([clip_in(tmp_path / "clip.mkv"), data])
    keys = training_keys(splits.train)
    assert len(keys) == 1 + 14
    for suffix in (".mkv", ".csv"):
        (tmp_path / f"clip{suffix}").rename(tmp_path / f"renamed{suffix}")
    again, seen = load_datasets([tmp_path / "renamed.mkv", data]), TrainedOn(keys)
    assert all(sample in seen for sample in again.train)
    assert not any(sample in seen for sample in again.tune + again.test)


def test_a_clips_identity_follows_its_labels(tmp_path):
    path = clip_in(tmp_path / "clip.mkv", 3)
    identities = set()
    for other, classes in (("b", ()), ("b", ["a"]), ("c", ())):
        path.with_suffix(".csv").write_text(f"frame,x,y,class\n0,5,5,a\n0,9,9,{other}")
        identities.add(load_datasets([path], classes).train[0].identity())
    assert len(identities) == 3


def test_empty_folders_take_pictures_and_videos_in_their_roles(tmp_path, data):
    shutil.copytree(data / "images", tmp_path / "empty/train")
    clip_in(tmp_path / "empty/test/clip.mkv", 4)
    splits = load_datasets([], empty=[tmp_path / "empty"])
    assert (len(splits.train), len(splits.tune), len(splits.test)) == (18, 2, 4)
    assert not any(truth.mask.any() for _, _, truth in read_samples(splits.train + splits.test))


def test_unlabelled_clips_keep_runs_of_consecutive_frames(tmp_path):
    for number in range(8):
        np.save(tmp_path / f"{number}.npy", np.arange(1000, dtype=np.uint16).repeat(32 * 32).reshape(-1, 32, 32))
    samples = load_unlabelled([tmp_path])
    assert [len(run) for run in runs(samples)] == [32] * 64 and samples[-1].index == 999
    assert all(frame[0, 0] == sample.index and truth is None for sample, frame, truth in read_samples(samples[:40]))
    splits = split_unlabelled(samples, has_labels=False)
    assert len(splits.train) == 1024 and [len(run) for run in runs(splits.test)] == [32] * 8
