import cv2
import numpy as np
import pytest

from edge import catalog
from edge.data.datasets import load_dataset
from edge.data.demo import demo_scene
from edge.data.history import DIFFERENCE_UNIT
from edge.data.labels import Box, Truth
from edge.data.unlabelled import load_unlabelled
from edge.networks.base import VOID
from edge.settings import changed
from edge.training.augment import Augmenter
from edge.training.boxes import label_map
from edge.training.crops import Crops
from edge.training.cutouts import cutouts
from edge.training.picture import DIFFERENCE_STEP, Picture
from edge.training.recipe import Augmentation, Recipe
from edge.training.scenes import Scenes


def crops_of(samples, count):
    recipe = catalog.load(Recipe, "models", "cfgmnet-edge")
    crops = Crops(Scenes(samples, recipe.preprocessing), recipe.preprocessing, recipe.training, 64)
    return [crops[number] for number in range(count)]


def test_labels_follow_their_targets_through_every_augmentation(demo_data):
    crops = [(planes[0], labels[0] == 1) for planes, labels, _ in crops_of(load_dataset(demo_data).train, 200)]
    stands_out = [(frame - cv2.blur(frame, (11, 11)))[mask].mean() > 0.05 for frame, mask in crops if mask.sum() > 4]
    assert len(stands_out) > 80 and np.mean(stands_out) > 0.9


def test_crops_of_a_video_carry_the_history_that_a_stream_would_see(tmp_path):
    frames = np.repeat(demo_scene(0, 64, 64)[0][None] // 2, 40, 0)
    for number, frame in enumerate(frames):
        frame[30:33, 10 + number : 13 + number] += 60
    np.save(tmp_path / "clip.npy", frames)
    samples, preprocessing = load_unlabelled([tmp_path]), catalog.load(Recipe, "models", "cfgmnet-edge").preprocessing
    scene, history = Scenes(samples, preprocessing)._loaded[samples[-1]], preprocessing.new_history()
    planes = [preprocessing.planes(frame, history) for frame in frames][-1]
    assert planes[1, 31, 50] > 1.9 and scene.history[..., 1].min() == 100
    np.testing.assert_allclose(scene.history[..., 0] * DIFFERENCE_STEP, planes[1] * DIFFERENCE_UNIT, atol=0.26)


@pytest.mark.parametrize("box", [Box(14, 16, 14, 10), Box(21, 21)], ids=["loose box", "click"])
def test_a_box_teaches_its_brightest_part_and_leaves_the_rest_void(box):
    grey = np.full((48, 48), 50, np.uint8)
    grey[20:23, 20:23], grey[5, 5] = 120, 255
    labels = label_map(Truth(boxes=(box,)), grey, None)
    assert np.array_equal(labels == 1, grey == 120) and (labels[19, 19], labels[5, 5]) == (VOID, 0)


def spot_on(background):
    rows, columns = np.mgrid[:48, :48]
    light = 80 * np.exp(-((columns - 20) ** 2 + (rows - 24) ** 2) / 3)
    return np.rint(background + light).astype(np.uint8), light > 30


def test_a_transplanted_target_brings_its_light_and_mask_but_not_its_background():
    grey, mask = spot_on(np.linspace(40, 140, 48))
    crop = Picture(np.full((64, 64), 20, np.float32), np.zeros((64, 64), np.int8))
    Augmenter(Augmentation(), np.random.default_rng(0), crop).transplant(*cutouts(grey, mask), may_turn=True)
    added = crop.levels - 20
    assert 63 <= added.max() <= 96 and np.array_equal(crop.labels == 1, added > added.max() * 30 / 80)
    assert np.abs(added[cv2.dilate(crop.labels.view(np.uint8), np.ones((5, 5))) == 0]).max() <= 1


def test_a_target_in_clutter_or_cut_by_the_frame_is_not_lifted():
    grey, mask = spot_on(60)
    assert len(cutouts(grey, mask)) == 1 and not cutouts(grey[:, 19:].copy(), mask[:, 19:].copy())
    assert not cutouts(*spot_on(np.random.default_rng(0).uniform(0, 120, (48, 48))))


@pytest.mark.parametrize(("upright", "directions"), [(("offset",), 1), ((), 4)])
def test_outlines_that_are_off_centre_are_taught_in_one_direction_only(tmp_path, upright, directions):
    grey, mask = spot_on(60)
    for folder, picture in (("images", grey), ("masks", np.roll(mask, (-1, -1), (0, 1)) * np.uint8(255))):
        (tmp_path / "offset" / folder).mkdir(parents=True)
        cv2.imwrite(str(tmp_path / "offset" / folder / "spot.png"), picture)
    plain = {name: 0 for name in Augmentation.model_fields if name.endswith("_share")}
    recipe = catalog.load(Recipe, "models", "cfgmnet-edge")
    training = changed(recipe.training, {"augmentation": plain | {"upright_outlines": upright}})
    splits = load_dataset(tmp_path / "offset")
    scenes = Scenes(splits.train + splits.tune + splits.test, recipe.preprocessing)
    crops, offsets = Crops(scenes, recipe.preprocessing, training, 96), set()
    for planes, labels, _ in map(crops.__getitem__, range(40)):
        if not (labels == VOID).any():
            brightest = np.unravel_index(planes[0].argmax(), planes[0].shape)
            offsets.add(tuple(np.argwhere(labels[0] == 1).mean(0) - brightest))
    assert len(offsets) == directions and (-1, -1) in offsets


def test_a_crop_that_stands_for_a_small_frame_is_stretched_as_that_frame_would_be(tmp_path):
    grey = np.full((96, 96), 20, np.uint8)
    grey[0, 0], grey[80, 80] = 255, 40
    for folder, picture in (("images", grey), ("masks", (grey == 40) * np.uint8(255))):
        (tmp_path / folder).mkdir()
        cv2.imwrite(str(tmp_path / folder / "spot.png"), picture)
    recipe, splits = catalog.load(Recipe, "models", "cfgmnet-edge"), load_dataset(tmp_path)
    scenes = Scenes(splits.train + splits.tune + splits.test, recipe.preprocessing)
    plain = {name: 0 for name in Augmentation.model_fields if name.endswith("_share")} | {"on_target": 1}
    for share, contrast in ((0, 20), (1, 80)):
        training = changed(recipe.training, {"augmentation": plain | {"small_frame_share": share}})
        planes, _, _ = Crops(scenes, recipe.preprocessing, training, 48)[0]
        assert np.ptp(planes[0]) == pytest.approx(contrast * recipe.preprocessing.level_step)
