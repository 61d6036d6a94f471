import cv2
import numpy as np
import pytest

from edge import catalog
from edge.data.datasets import load_datasets
from edge.networks.base import VOID
from edge.settings import changed
from edge.training import scenes
from edge.training.movers import faint_movers
from edge.training.recipe import Recipe
from edge.training.scenes import Scenes

PREPROCESSING = catalog.load(Recipe, "models", "cfgmnet-edge").preprocessing
ROWS, COLUMNS = np.mgrid[:96, :96]
FRAMES = 30


def spot(x, y, height):
    return (height * np.exp(-((COLUMNS - x) ** 2 + (ROWS - y) ** 2) / 2)).astype(np.float32)


def noise(seed, deviation=0.7):
    return np.random.default_rng(seed).normal(0, deviation, ROWS.shape).astype(np.float32)


@pytest.mark.parametrize("seed", range(5))
def test_a_faint_lone_spot_that_moved_is_covered_and_nothing_else_is(seed):
    light = spot(30, 50, 15) + noise(seed)
    covered = faint_movers(80 + light, light)
    assert covered[47:54, 27:34].all() and covered.sum() == 11 * 11


POLE = spot(30, 50, 15).max(axis=0) * (ROWS >= 50)
NO_MOVERS = {
    "noise": (0, 0),
    "a lamp": (spot(30, 50, 15), 0),
    "a ghost": (0, spot(30, 50, 15)),
    "a bright spot": (spot(30, 50, 90), spot(30, 50, 90)),
    "a swaying pole": (POLE, POLE),
    "a spot on the border": (spot(0, 50, 15), spot(0, 50, 15)),
    "a spot in foliage": (spot(30, 50, 15) + noise(9, 9), spot(30, 50, 15)),
}


@pytest.mark.parametrize("kind", NO_MOVERS)
def test_clutter_is_not_covered(kind):
    seen, moving = NO_MOVERS[kind]
    assert not faint_movers(80 + seen + noise(0), moving + noise(0)).any()


def write_clip(root, boxed_frames):
    """A boxed target flies along row 20, and a faint one with no box along row 70."""
    # History needs a scene to hold on to, and a plain sky would be stretched.
    sky = np.where((abs(ROWS - 45) < 6) & (COLUMNS % 32 < 16), 220, 40)
    frames = [sky + spot(20 + 2 * n, 20, 20) + spot(20 + 2 * n, 70, 15) + noise(n) for n in range(FRAMES)]
    writer = cv2.VideoWriter(str(root / "clip.avi"), cv2.VideoWriter_fourcc(*"FFV1"), 30, (96, 96), False)
    for frame in frames:
        writer.write(frame.round().astype(np.uint8))
    writer.release()
    (root / "clip.csv").write_text("frame,x,y,w,h\n" + "".join(f"{n},{17 + 2 * n},17,7,7\n" for n in boxed_frames))


def labels_of_clip(root, boxed_frames, ignore_faint_movers, preprocessing=PREPROCESSING):
    write_clip(root, boxed_frames)
    splits = load_datasets([root])
    samples = sorted(splits.train + splits.tune + splits.test, key=lambda sample: int(sample.name.split("#")[1]))
    loaded = Scenes(samples, preprocessing, ignore_faint_movers=ignore_faint_movers)._loaded
    return [loaded[sample].labels for sample in samples]


def test_a_recipe_may_ignore_a_mover_beside_a_box_once_the_background_is_known(tmp_path):
    (tmp_path / "train").mkdir()
    ignoring, plain = (labels_of_clip(tmp_path / "train", range(FRAMES - 1), choice) for choice in (True, False))
    at_mover = [labels[70, 20 + 2 * number] for number, labels in enumerate(ignoring)]
    assert set(at_mover[:16]) == {0} and set(at_mover[16:-1]) == {VOID}
    assert not ignoring[-1].any(), "a frame with no box says that it is empty"
    assert not any(labels[55:].any() for labels in plain)
    assert all(np.array_equal(one == 1, other == 1) for one, other in zip(ignoring, plain, strict=True))


def test_a_mover_is_ignored_in_a_resized_frame_too(tmp_path):
    resizing = changed(PREPROCESSING, {"fit": "resize", "size": (112, 112)})
    labels = labels_of_clip(tmp_path, range(FRAMES), True, resizing)[20]
    assert labels[82, 70] == VOID


@pytest.mark.parametrize("choice", ["true", "false"])
def test_the_recipes_key_decides_whether_a_run_looks_for_movers(edge, demo_data, tmp_path, monkeypatch, choice):
    searched = []
    monkeypatch.setattr(scenes, "faint_movers", lambda *planes: searched.append(planes) or faint_movers(*planes))
    (tmp_path / "clips/train").mkdir(parents=True)
    write_clip(tmp_path / "clips/train", range(FRAMES))
    (tmp_path / "own.toml").write_text(f'extends = "cfgmnet-edge"\ntraining.ignore_faint_movers = {choice}\n')
    data = ["--data", tmp_path / "clips", "--data", demo_data]
    edge("train", "--model", tmp_path / "own.toml", *data, "--steps", 1, "--out", tmp_path / "out.safetensors")
    assert bool(searched) == (choice == "true")
