import cv2
import numpy as np
import pytest
from scipy.ndimage import binary_dilation, distance_transform_edt

from edge import catalog
from edge.data.agc import BRIGHTEST
from edge.data.datasets import load_datasets
from edge.data.demo import demo_scene
from edge.data.history import DIFFERENCE_UNIT
from edge.data.labels import Box, Truth
from edge.data.unlabelled import load_unlabelled
from edge.networks.base import VOID
from edge.training.augment import Augmenter
from edge.training.boxes import label_map
from edge.training.crops import Crops
from edge.training.cutouts import cutouts
from edge.training.picture import DIFFERENCE_STEP, Picture
from edge.training.recipe import Augmentation, Recipe, Training
from edge.training.scenes import Scenes

PLAIN = {name: 0 for name in Augmentation.model_fields if name.endswith("_share")}
PREPROCESSING = catalog.load(Recipe, "models", "cfgmnet-edge").preprocessing


def data_set(root, grey, mask):
    for folder, picture in (("images", grey), ("masks", mask * np.uint8(255))):
        (root / folder).mkdir(parents=True)
        cv2.imwrite(str(root / folder / "spot.png"), picture)
    splits = load_datasets([root])
    return splits.train + splits.tune + splits.test


def plain_crops(samples, size, **augmentation):
    training = Training(augmentation=PLAIN | augmentation)
    return Crops(Scenes(samples, PREPROCESSING), PREPROCESSING, training, size)


def crops_of(samples, count):
    recipe = catalog.load(Recipe, "models", "cfgmnet-edge")
    crops = Crops(Scenes(samples, recipe.preprocessing), recipe.preprocessing, recipe.training, 64)
    return [crops[number] for number in range(count)]


def test_labels_follow_their_targets_through_every_augmentation(demo_data):
    crops = [(planes[0], labels[0] == 1) for planes, labels, _ in crops_of(load_datasets([demo_data]).train, 200)]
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
    assert 55 <= added.max() <= 120 and np.array_equal(crop.labels == 1, added > added.max() * 30 / 80)
    assert np.abs(added[cv2.dilate(crop.labels.view(np.uint8), np.ones((5, 5))) == 0]).max() <= 1


def test_a_target_in_clutter_or_cut_by_the_frame_is_not_lifted():
    grey, mask = spot_on(60)
    assert len(cutouts(grey, mask)) == 1 and not cutouts(grey[:, 19:].copy(), mask[:, 19:].copy())
    assert not cutouts(*spot_on(np.random.default_rng(0).uniform(0, 120, (48, 48))))


@pytest.mark.parametrize(("upright", "directions"), [(("offset",), 1), ((), 4)])
def test_outlines_that_are_off_centre_are_taught_in_one_direction_only(tmp_path, upright, directions):
    grey, mask = spot_on(60)
    samples = data_set(tmp_path / "offset", grey, np.roll(mask, (-1, -1), (0, 1)))
    crops, offsets = plain_crops(samples, 96, upright_outlines=upright), set()
    for planes, labels, _ in map(crops.__getitem__, range(40)):
        if not (labels == VOID).any():
            brightest = np.unravel_index(planes[0].argmax(), planes[0].shape)
            offsets.add(tuple(np.argwhere(labels[0] == 1).mean(0) - brightest))
    assert len(offsets) == directions and (-1, -1) in offsets


@pytest.mark.parametrize(("share", "contrast"), [(0, 20), (1, 80)])
def test_a_crop_that_stands_for_a_small_frame_is_stretched_as_that_frame_would_be(tmp_path, share, contrast):
    grey = np.full((96, 96), 20, np.uint8)
    grey[0, 0], grey[80, 80] = 255, 40
    planes, _, _ = plain_crops(data_set(tmp_path, grey, grey == 40), 48, on_target=1, small_frame_share=share)[0]
    assert np.ptp(planes[0]) == pytest.approx(contrast * PREPROCESSING.level_step)


def test_a_crop_of_a_high_bit_depth_frame_is_not_stretched(tmp_path):
    counts = np.random.default_rng(0).integers(7000, 7004, (96, 96), dtype=np.uint16)
    counts[80, 80] = 7010
    planes, _, _ = plain_crops(data_set(tmp_path, counts, counts == 7010), 48, on_target=1, small_frame_share=1)[0]
    assert planes[0].max() == PREPROCESSING.planes(counts)[0].max() and np.ptp(PREPROCESSING.levels(counts)) < 100


@pytest.mark.parametrize("has_donor", [True, False])
def test_an_empty_set_gets_its_donors_targets_if_the_run_has_that_set(tmp_path, has_donor):
    grey, mask = spot_on(60)
    samples = data_set(tmp_path / "empty", np.full_like(grey, 60), np.zeros_like(mask))
    samples += data_set(tmp_path / "spots", grey, mask) if has_donor else []
    keys = {"transplant_shares": {"empty": 1}, "transplant_donors": {"empty": "spots"}}
    training = Training(augmentation=PLAIN | keys)
    crops = Crops(Scenes(samples, PREPROCESSING, {"spots": 1e-9}), PREPROCESSING, training, 48)
    assert [(crops[number][1] == 1).any() for number in range(10)] == [has_donor] * 10


def test_a_distractor_may_be_inverted_and_never_teaches_a_target_either_way(tmp_path):
    grey, mask = spot_on(60)
    grey[mask] = 200  # Such a frame is not stretched.
    crops, backgrounds = plain_crops(data_set(tmp_path, grey, mask), 48, distractor_share=1), set()
    for planes, labels, _ in map(crops.__getitem__, range(40)):
        levels = np.rint(128 + planes[0] / PREPROCESSING.level_step)
        backgrounds.add(background := np.median(levels))
        assert labels.max() < 1 and (labels[0][np.abs(levels - background) > 100] == VOID).all()
    assert backgrounds == {60, BRIGHTEST - 60}


@pytest.mark.parametrize("side", [2, 7])
def test_a_tilted_crop_teaches_where_its_target_is_but_not_its_outline(tmp_path, side):
    mask = np.zeros((96, 96), bool)
    mask[46 : 46 + side, 46 : 46 + side] = True
    crops = plain_crops(data_set(tmp_path, np.where(mask, 220, 60).astype(np.uint8), mask), 192, tilt_share=1)
    for planes, labels, _ in map(crops.__getitem__, range(20)):
        is_target, is_background = labels[0] == 1, labels[0] == 0
        assert is_target.any() and planes[0][is_target].min() > planes[0][is_background].max()
        assert not (binary_dilation(is_target) & is_background).any()


@pytest.mark.parametrize("seed", range(4))
def test_sharpening_rings_a_spot_with_a_dark_halo_in_the_frame_and_in_its_difference(seed):
    spot = np.zeros((32, 32), np.float32)
    spot[15:18, 15:18] = 140
    crop = Picture(100 + spot, (spot > 0).astype(np.int8), spot.copy(), np.ones_like(spot))
    Augmenter(Augmentation(**PLAIN | {"sharpen_share": 1}), np.random.default_rng(seed), crop).vary_camera()
    assert crop.levels[16, 14] < 95 and crop.levels[0, 0] == pytest.approx(100) and crop.levels.max() == BRIGHTEST
    assert crop.difference[16, 14] == pytest.approx(crop.levels[16, 14] - 100, abs=1e-3)
    np.testing.assert_array_equal(crop.labels, spot > 0)


@pytest.mark.parametrize("seed", range(12))
def test_a_neighbour_is_a_copy_that_lies_close_to_its_target_but_never_touches_it(seed):
    grey, mask = spot_on(60)
    grey[24, 23], mask[24, 22:24] = 100, True  # This tail would show a mask that is turned otherwise than its light.
    crop = Picture(grey.astype(np.float32), mask.astype(np.int8))
    Augmenter(Augmentation(), np.random.default_rng(seed), crop).add_neighbour(may_turn=True)
    copy, added = (crop.labels == 1) & ~mask, crop.levels - grey
    assert crop.labels[mask].all() and copy.sum() == mask.sum()
    assert 2 <= distance_transform_edt(~mask)[copy].min() <= 7.1
    assert added[copy].min() > 10 and copy.flat[added.argmax()] and added[~copy].max() < added.max() * 30 / 80


@pytest.mark.parametrize("fault", ["rough outline", "history"])
def test_no_neighbour_is_added_where_its_labels_would_be_wrong(fault):
    grey, mask = spot_on(60)
    crop = Picture(grey.astype(np.float32), mask.astype(np.int8))
    if fault == "history":
        crop.difference = crop.known = np.ones_like(crop.levels)
    else:
        crop.labels[24, 22] = VOID
    Augmenter(Augmentation(), np.random.default_rng(0), crop).add_neighbour(may_turn=True)
    assert np.array_equal(crop.levels, grey) and np.array_equal(crop.labels == 1, mask)


def test_a_neighbour_that_would_be_burnt_out_is_left_out():
    (grey, mask), areas = spot_on(170), set()
    for seed in range(12):
        crop = Picture(grey.astype(np.float32), mask.astype(np.int8))
        Augmenter(Augmentation(), np.random.default_rng(seed), crop).add_neighbour(may_turn=True)
        assert crop.levels[~mask].max() < 255
        areas.add(crop.labels.sum())
    assert areas == {mask.sum(), 2 * mask.sum()}


@pytest.mark.parametrize(("share", "targets"), [(0, 1), (1, 2)])
def test_a_recipe_gives_crops_their_neighbours(tmp_path, share, targets):
    crops = plain_crops(data_set(tmp_path, *spot_on(60)), 96, neighbour_share=share)
    counts = [cv2.connectedComponents(crops[number][1][0].view(np.uint8))[0] - 1 for number in range(10)]
    assert counts == [targets] * 10
