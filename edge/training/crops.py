"""Augmented training crops. Crop number N is always the same crop, so a run resumes exactly."""

import cv2
import numpy as np
from torch.utils.data import Dataset

from edge.data.images import SMALLEST_SIDE
from edge.data.preprocess import Preprocessing
from edge.networks.base import VOID
from edge.training.augment import Augmenter, log_uniform, zoom_factor
from edge.training.picture import Picture
from edge.training.recipe import Training
from edge.training.scenes import Scene, Scenes

JITTER = 16  # A crop may reach this many pixels past the frame, so that the network learns its padding.
UPRIGHT_SHARE = 0.6
MOST_DONORS = 6
BORDERS = {"reflect": cv2.BORDER_REFLECT_101, "edge": cv2.BORDER_REPLICATE}


class Crops(Dataset):
    """It yields the network's input, the label map, and whether those labels are known."""

    def __init__(self, scenes: Scenes, preprocessing: Preprocessing, training: Training, size: int) -> None:
        self.scenes, self.preprocessing, self.size = scenes, preprocessing, size
        self.seed, self.settings = training.seed, training.augmentation

    def __getitem__(self, number: int) -> tuple[np.ndarray, np.ndarray, bool]:
        random = np.random.default_rng([self.seed, number])
        scene = self.scenes.draw(random)
        is_off_centre = scene.data_set in self.settings.upright_outlines
        is_upright = is_off_centre and random.random() < UPRIGHT_SHARE
        turn = np.eye(2) if is_upright else self._turn(random)
        crop = self._cut(scene, self._placement(random, scene, turn))
        if is_off_centre and not is_upright:
            _void_outlines(crop.labels)
        augmenter = Augmenter(self.settings, random, crop)
        is_blank = random.random() < self.settings.blank_share
        if is_blank:
            augmenter.blank()
        if self.preprocessing.history:
            augmenter.vary_history()
        if crop.difference is None and random.random() < self.settings.transplant_shares.get(scene.data_set, 0):
            self._transplant(random, scene.data_set, augmenter)
        augmenter.vary_camera()
        is_small_frame = random.random() < self.settings.small_frame_share
        if is_small_frame:
            crop = crop.part(self._small_frame(random, crop.labels))
        if is_small_frame or augmenter.is_dull:
            crop.stretch(self.preprocessing.most_stretch)
        return *self._padded(crop), scene.is_labelled or is_blank

    def _turn(self, random: np.random.Generator) -> np.ndarray:
        across, down = 2 * random.integers(2, size=2) - 1
        axes = np.diag([across, down if self.settings.turn else 1])
        return axes[::-1] if self.settings.turn and random.random() < 0.5 else axes

    def _transplant(self, random: np.random.Generator, data_set: str, augmenter: Augmenter) -> None:
        """Each data set outlines its targets in its own way, so a target stays in its set."""
        for _ in range(random.integers(MOST_DONORS) + 1):
            for cutout in self.scenes.draw_from(data_set, random).cutouts:
                augmenter.transplant(cutout, may_turn=data_set not in self.settings.upright_outlines)

    def _placement(self, random: np.random.Generator, scene: Scene, turn: np.ndarray) -> np.ndarray:
        """The affine map from the crop's pixels to the frame's."""
        settings, shape = self.settings, scene.labels.shape
        zoom = zoom_factor(settings, random) if settings.zoom_masks or not scene.has_outlines else 1.0
        axes = turn / zoom
        extent = self.size / zoom
        slack = np.array(shape[::-1]) - extent
        low, high = np.minimum(slack, 0) - JITTER, np.maximum(slack, 0) + JITTER
        corner = random.uniform(low, high)
        places = self._places_to_show(random, scene)
        if places.size:
            row, column = divmod(places[random.integers(places.size)], shape[1])
            corner = np.clip((column, row) - random.uniform(0.05, 0.95, 2) * extent, low, high)
        centre = np.rint(corner) + (extent - 1) / 2  # Whole pixels keep an unzoomed crop sharp.
        return np.column_stack([axes, centre - axes @ np.full(2, (self.size - 1) / 2)])

    def _places_to_show(self, random: np.random.Generator, scene: Scene) -> np.ndarray:
        if scene.targets.size and random.random() < self.settings.on_target:
            return scene.targets
        return scene.decoys if random.random() < self.settings.on_decoy else scene.decoys[:0]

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


def _void_outlines(labels: np.ndarray) -> None:
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    labels[cv2.morphologyEx((labels == 1).view(np.uint8), cv2.MORPH_GRADIENT, cross) > 0] = VOID
