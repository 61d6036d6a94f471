"""Augmented training crops. Crop number N is always the same crop, so a run resumes exactly."""

import cv2
import numpy as np
from torch.utils.data import Dataset

from edge.data.agc import BRIGHTEST
from edge.data.images import SMALLEST_SIDE, to_grey
from edge.data.preprocess import Preprocessing
from edge.networks.base import VOID
from edge.training.augment import Augmenter, log_uniform, zoom_factor
from edge.training.picture import Picture
from edge.training.recipe import Training
from edge.training.scenes import Scene, Scenes

JITTER = 16  # A crop may reach this many pixels past the frame, so that the network learns its padding.
UPRIGHT_SHARE = 0.6
MOST_DONORS = 6
TILTED_ZOOM, DISTRACTOR_ZOOM = (0.75, 1.4), (1, 2.5)
BORDERS = {"reflect": cv2.BORDER_REFLECT_101, "edge": cv2.BORDER_REPLICATE}


class Crops(Dataset):
    """It yields the network's input, the label map, and whether those labels are known."""

    def __init__(self, scenes: Scenes, preprocessing: Preprocessing, training: Training, size: int) -> None:
        self.scenes, self.preprocessing, self.size = scenes, preprocessing, size
        self.seed, self.settings = training.seed, training.augmentation

    def __getitem__(self, number: int) -> tuple[np.ndarray, np.ndarray, bool]:
        random = np.random.default_rng([self.seed, number])
        scene = self.scenes.draw(random)
        is_distractor = scene.history is None and random.random() < self.settings.distractor_share
        crop = self._distractor(random, scene) if is_distractor else self._view(random, scene)
        augmenter = Augmenter(self.settings, random, crop)
        is_blank = random.random() < self.settings.blank_share
        if is_blank:
            augmenter.blank()
        # Only empty stills pose as video. With no real video beside them, they would teach that video has no targets.
        if self.preprocessing.history and self.scenes.has_video:
            augmenter.vary_history()
        if scene.has_outlines and random.random() < self.settings.neighbour_share:
            augmenter.add_neighbour(may_turn=scene.data_set not in self.settings.upright_outlines)
        if crop.difference is None and random.random() < self.settings.transplant_shares.get(scene.data_set, 0):
            self._transplant(random, scene.data_set, augmenter)
        augmenter.vary_camera()
        is_small_frame = random.random() < self.settings.small_frame_share
        if is_small_frame:
            crop = crop.part(self._small_frame(random, crop.labels))
        is_eight_bit = scene.levels.dtype == np.uint8  # Run time stretches no other frame.
        if is_eight_bit and (is_small_frame or augmenter.is_dull):
            crop.stretch(self.preprocessing.most_stretch)
        return *self._padded(crop), scene.is_labelled or is_blank

    def _places_to_show(self, random: np.random.Generator, scene: Scene) -> np.ndarray:
        """The crop must show one of these, if there are any."""
        if scene.targets.size and random.random() < self.settings.on_target:
            return scene.targets
        return scene.decoys if random.random() < self.settings.on_decoy else scene.decoys[:0]

    def _view(self, random: np.random.Generator, scene: Scene) -> Picture:
        settings, places = self.settings, self._places_to_show(random, scene)
        if random.random() < settings.tilt_share:
            return self._tilted(random, scene, places)
        is_off_centre = scene.data_set in settings.upright_outlines
        is_upright = is_off_centre and random.random() < UPRIGHT_SHARE
        turn = np.eye(2) if is_upright else self._turn(random)
        zoom = zoom_factor(settings, random) if settings.zoom_masks or not scene.has_outlines else 1.0
        crop = self._cut(scene, self._placement(random, scene, places, turn, zoom))
        if is_off_centre and not is_upright:
            _void_outlines(crop)
        return crop

    def _tilted(self, random: np.random.Generator, scene: Scene, places: np.ndarray) -> Picture:
        """Resampling roughens an outline, so this crop teaches only where its targets are."""
        turn = _tilt(random) @ self._turn(random)
        crop = self._cut(scene, self._placement(random, scene, places, turn, log_uniform(random, TILTED_ZOOM)))
        if scene.has_outlines:
            _void_outlines(crop)
        return crop

    def _distractor(self, random: np.random.Generator, scene: Scene) -> Picture:
        """A few frames hold few kinds of large bright thing. Tilting, enlarging and inverting them makes more."""
        zoom = log_uniform(random, DISTRACTOR_ZOOM)
        crop = self._cut(scene, self._placement(random, scene, scene.decoys[:0], _tilt(random), zoom))
        is_near_target = cv2.dilate((crop.labels != 0).view(np.uint8), np.ones((9, 9), np.uint8)) > 0
        crop.labels[is_near_target] = VOID
        if random.random() < 0.5:
            crop.levels = BRIGHTEST - crop.levels
        return crop

    def _turn(self, random: np.random.Generator) -> np.ndarray:
        across, down = 2 * random.integers(2, size=2) - 1
        axes = np.diag([across, down if self.settings.turn else 1])
        return axes[::-1] if self.settings.turn and random.random() < 0.5 else axes

    def _transplant(self, random: np.random.Generator, data_set: str, augmenter: Augmenter) -> None:
        """Each data set outlines its targets in its own way, so a target stays in its set unless the recipe says."""
        data_set = self.settings.transplant_donors.get(data_set, data_set)
        for _ in range(random.integers(MOST_DONORS) + 1):
            for cutout in self.scenes.draw_cutouts(data_set, random):
                augmenter.transplant(cutout, may_turn=data_set not in self.settings.upright_outlines)

    def _placement(
        self, random: np.random.Generator, scene: Scene, places: np.ndarray, turn: np.ndarray, zoom: float
    ) -> np.ndarray:
        """The affine map from the crop's pixels to the frame's."""
        shape = scene.labels.shape
        axes = turn / zoom
        extent = self.size / zoom
        slack = np.array(shape[::-1]) - extent
        low, high = np.minimum(slack, 0) - JITTER, np.maximum(slack, 0) + JITTER
        corner = random.uniform(low, high)
        if places.size:
            row, column = divmod(places[random.integers(places.size)], shape[1])
            corner = np.clip((column, row) - random.uniform(0.05, 0.95, 2) * extent, low, high)
        centre = np.rint(corner) + (extent - 1) / 2  # Whole pixels keep an unzoomed crop sharp.
        return np.column_stack([axes, centre - axes @ np.full(2, (self.size - 1) / 2)])

    def _cut(self, scene: Scene, placement: np.ndarray) -> Picture:
        border = BORDERS[self.preprocessing.padding]

        def warped(picture: np.ndarray, sampling: int, border: int) -> np.ndarray:
            flags = sampling | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(picture, placement, (self.size, self.size), flags=flags, borderMode=border)

        # A reflected target is a target, but the streak that a repeated edge makes of one is not.
        label_border = cv2.BORDER_CONSTANT if border == cv2.BORDER_REPLICATE else border
        labels = warped(scene.labels.view(np.uint8), cv2.INTER_NEAREST, label_border).view(np.int8)
        history = scene.history
        if history is not None:
            history = warped(history.view(np.uint8), cv2.INTER_NEAREST, border).view(np.int8)
        return Picture.unpacked(warped(scene.levels, cv2.INTER_LINEAR, border), labels, history)

    def _small_frame(self, random: np.random.Generator, labels: np.ndarray) -> tuple[slice, slice]:
        """The frame keeps a target if the crop has one."""
        sides = np.array([round(log_uniform(random, (SMALLEST_SIDE, self.size))) for _ in range(2)])
        targets = np.argwhere(labels == 1)
        centre = targets[random.integers(len(targets))] if len(targets) else random.integers(self.size, size=2)
        top, left = np.clip(centre - random.uniform(0.1, 0.9, 2) * sides, 0, self.size - sides).astype(int)
        return np.s_[top : top + sides[0], left : left + sides[1]]

    def _padded(self, crop: Picture) -> tuple[np.ndarray, np.ndarray]:
        planes, labels = crop.planes(self.preprocessing), crop.labels[None]
        if crop.labels.shape == (self.size, self.size):
            return planes, labels
        padding, mode = [(0, 0), *((0, self.size - side) for side in crop.labels.shape)], self.preprocessing.padding
        padded_labels = np.pad(labels, padding, mode) if mode == "reflect" else np.pad(labels, padding)
        return np.pad(planes, padding, mode), padded_labels


def _tilt(random: np.random.Generator) -> np.ndarray:
    return cv2.getRotationMatrix2D((0, 0), random.uniform(0, 360), 1)[:, :2]


def _void_outlines(crop: Picture) -> None:
    """A tiny target is all outline, so its brightest pixel stays a target."""
    is_target = (crop.labels == 1).view(np.uint8)
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    light = to_grey(crop.levels) * is_target
    is_peak = (light == cv2.dilate(light, np.ones((5, 5), np.uint8))) & (light > 0)
    crop.labels[(cv2.morphologyEx(is_target, cv2.MORPH_GRADIENT, cross) > 0) & ~is_peak] = VOID
