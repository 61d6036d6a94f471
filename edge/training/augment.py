"""Makes a crop look as if another camera took it, with or without history, and plants targets in it."""

import cv2
import numpy as np

from edge.data.agc import BRIGHTEST, automatic_gain
from edge.data.history import beyond_neighbours
from edge.networks.base import VOID
from edge.training.cutouts import Cutout, cutouts, roughness
from edge.training.picture import Picture
from edge.training.recipe import Augmentation

FAINTEST = 6  # A target with less contrast than this many grey levels counts neither way.
DARK_GAIN = 0.2, 0.5
BRIGHT_ELSEWHERE_SHARE = 0.5  # Text or a hot pixel keeps a dark frame from being stretched.
NOISY_CAMERA_SHARE, NOISY_CAMERA_FACTOR = 0.3, 2.0  # History must help where noise hides a target in a still.
TRANSPLANT_GAIN, TRANSPLANT_CONTRAST = (0.7, 1.5), 5  # The contrast is the least peak over the clutter.
SHARPENING, SHARPENING_RADIUS = (0.5, 2.5), (1.0, 3.0)  # Detail finer than the radius is added this many times.
NEIGHBOUR_GAP = 1, 6  # This many pixels lie between a target and its copy.
LOST_PAN_SHARE = 0.1
SPOT_REACH = 10  # A planted target lies within this many pixels of its centre.


class Augmenter:
    """It changes one crop in place. The steps come in the order in which a camera takes them."""

    def __init__(self, settings: Augmentation, random: np.random.Generator, crop: Picture) -> None:
        self._settings, self._random, self._crop = settings, random, crop
        self.is_dull = False  # If so, the crop stands for a whole frame that has little contrast.

    def vary_history(self) -> None:
        settings, crop = self._settings, self._crop
        is_empty = not crop.labels.any()  # A real target is never perfectly still, so only empty crops are posed.
        if crop.difference is not None and self._chance(settings.forget_share):
            crop.difference = crop.known = None
        elif crop.difference is None and is_empty and self._chance(settings.pose_share):
            crop.difference = self._noise(log_uniform(self._random, (0.1, 1.5)))
            crop.known = np.full_like(crop.levels, min(1, self._random.uniform(0, 6)))
        if crop.difference is not None and self._chance(settings.pan_share):
            self._pan(crop.levels - crop.difference)

    def transplant(self, cutout: Cutout, may_turn: bool) -> None:
        """Adds a real target at a random place, if it can be seen there."""
        crop = self._crop
        light, mask = self._turned(cutout, may_turn)
        top, left = self._random.integers(np.subtract(crop.labels.shape, mask.shape) + 1)
        region = np.s_[top : top + mask.shape[0], left : left + mask.shape[1]]
        if crop.levels.ndim == 3 or crop.labels[region].any():
            return
        around = crop.levels[region]
        lit = self._lit(around, light)
        if (lit - around).max() > max(TRANSPLANT_CONTRAST * roughness(around), 2 * FAINTEST):
            crop.levels[region], crop.labels[region] = lit, mask

    def add_neighbour(self, may_turn: bool) -> None:
        """Copies a target to just beside itself. Close pairs are rare in data, so the network would join them."""
        crop, random = self._crop, self._random
        targets = crop.labels == 1
        has_whole_outlines = targets.any() and VOID not in crop.labels
        if crop.levels.ndim == 3 or crop.difference is not None or not has_whole_outlines:
            return
        originals = cutouts(crop.levels, targets)
        if not originals:
            return
        original = originals[random.integers(len(originals))]
        light, mask = self._turned(original, may_turn)
        corners = _corners_beside(targets, mask)
        if not len(corners):
            return
        top, left = corners[random.integers(len(corners))]
        region = np.s_[top : top + mask.shape[0], left : left + mask.shape[1]]
        around = crop.levels[region]
        lit = self._lit(around, light)
        is_burnt_out = (lit[mask] == 255).any()
        if not is_burnt_out:
            crop.levels[region] = lit
            crop.labels[region][mask] = 1

    def vary_camera(self) -> None:
        settings, crop = self._settings, self._crop
        self._expose()
        has_history = crop.difference is not None
        deviation = self._random.uniform(0, settings.noise) if self._chance(settings.noise_share) else 0.0
        if has_history and self._chance(NOISY_CAMERA_SHARE):
            deviation *= NOISY_CAMERA_FACTOR
        self._void_invisible(deviation)
        if self._chance(settings.moving_plant_share if has_history else settings.plant_share):
            self._plant(self._place_for_a_spot(), _spot(self._random), deviation)
        elif self._chance(settings.crowd_share):
            self._plant_a_crowd(deviation)
        if deviation:
            self._add_noise(deviation)
        if self._chance(settings.sharpen_share):
            self._sharpen()

    def blank(self) -> None:
        deviation = self._random.uniform(0, 3 * self._settings.noise)
        self._crop.levels = np.rint(self._noise(deviation) + self._random.uniform(0, 255)).clip(0, 255)
        self._crop.labels[...] = 0
        self.is_dull = True
        self._crop.difference = self._crop.known = None

    def _turned(self, cutout: Cutout, may_turn: bool) -> Cutout:
        if not (may_turn and self._settings.turn):
            return cutout
        quarters, direction = int(self._random.integers(4)), self._random.choice((-1, 1))
        return Cutout(*(np.rot90(part, quarters)[:, ::direction] for part in cutout))

    def _lit(self, around: np.ndarray, light: np.ndarray) -> np.ndarray:
        return np.rint(around + light * log_uniform(self._random, TRANSPLANT_GAIN)).clip(0, 255)

    def _pan(self, background: np.ndarray) -> None:
        """A camera that shakes is out by part of a pixel. One that turns is out by more, which history allows for."""
        is_turning = self._chance(0.5)
        deviation = 0.9 if is_turning else 0.25
        if self._chance(LOST_PAN_SHARE):  # History cannot follow a turn along a plain horizon.
            deviation *= 4
        dx, dy = self._random.normal(0, deviation, 2)
        placement = np.array([[1, 0, dx], [0, 1, dy]])
        moved = cv2.warpAffine(background, placement, background.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
        levels = self._crop.levels
        self._crop.difference = beyond_neighbours(levels, moved) if is_turning else levels - moved

    def _expose(self) -> None:
        settings, crop = self._settings, self._crop
        low, mean, high = float(crop.levels.min()), float(crop.levels.mean()), float(crop.levels.max())
        if self._chance(settings.window_share) and crop.levels.ndim == 2 and crop.difference is None:
            crop.levels = automatic_gain(crop.levels)
            return
        if self._chance(settings.dark_share):
            gain = log_uniform(self._random, DARK_GAIN)
            crop.levels = np.rint(crop.levels * gain + self._random.exponential(15))
            self.is_dull = not self._chance(BRIGHT_ELSEWHERE_SHARE)
        elif self._chance(settings.gain_share):
            gain = min(log_uniform(self._random, settings.gain), BRIGHTEST / max(high - low, 1))
            offset = mean * (1 - gain) + self._random.uniform(-settings.offset, settings.offset)
            crop.levels = crop.levels * gain + min(max(offset, -low * gain), BRIGHTEST - high * gain)
        else:
            return
        if crop.difference is not None:
            crop.difference *= gain

    def _void_invisible(self, deviation: float) -> None:
        """A target that a low gain or noise has hidden would teach the network to see things in any empty crop."""
        crop = self._crop
        if crop.levels.ndim == 3 or crop.labels.max() < 1:
            return
        contrast = np.abs(crop.levels - cv2.blur(crop.levels, (21, 21)))
        if crop.difference is not None:
            contrast = np.maximum(contrast, crop.difference)
        _, targets = cv2.connectedComponents((crop.labels == 1).view(np.uint8))
        faintest = FAINTEST / 2 if self.is_dull else FAINTEST  # A stretch will follow.
        visible = np.unique(targets[contrast > max(faintest, 3 * deviation)])
        crop.labels[(targets > 0) & ~np.isin(targets, visible)] = VOID

    def _add_noise(self, deviation: float) -> None:
        """A fixed pattern, in columns or in pixels, is part of the background. Only the rest shows as a difference."""
        crop, flicker = self._crop, self._noise(deviation)
        columns = self._random.standard_normal(crop.levels.shape[1:], np.float32)
        crop.levels = crop.levels + flicker + columns * deviation * self._random.uniform(0, 0.5)
        if crop.difference is not None:
            crop.difference += flicker * self._random.uniform(0.2, 1)

    def _sharpen(self) -> None:
        crop = self._crop
        amount, radius = log_uniform(self._random, SHARPENING), log_uniform(self._random, SHARPENING_RADIUS)

        def sharpened(plane: np.ndarray) -> np.ndarray:
            return plane + amount * (plane - cv2.GaussianBlur(plane, (0, 0), radius))

        crop.levels = sharpened(crop.levels).clip(0, BRIGHTEST)
        if crop.difference is not None:
            crop.difference = sharpened(crop.difference)

    def _plant_a_crowd(self, deviation: float) -> None:
        """Real frames hold few targets, so without this the network takes a swarm or a formation for texture."""
        random, spot = self._random, _spot(self._random)
        spacing, last = random.integers(15, 48), len(self._crop.levels) - SPOT_REACH - 1
        top, left = random.integers(SPOT_REACH, max(last // 2, SPOT_REACH + 1), 2)
        rows, columns = np.mgrid[: random.integers(1, 6), : random.integers(3, 10)].reshape(2, -1) * spacing
        scatter = spacing // 3 if self._chance(0.5) else 0
        centres = np.column_stack([top + rows, left + columns]) + random.integers(scatter + 1, size=(len(rows), 2))
        least = random.uniform(30, 90)
        for centre in centres[centres.max(axis=1) <= last]:
            self._plant(centre, spot, deviation, least)

    def _plant(self, centre: np.ndarray, spot: np.ndarray, deviation: float, least: float = 0) -> None:
        """The spot is bright enough to be seen: against the noise if it moves, and against the clutter if not."""
        crop, random = self._crop, self._random
        region = tuple(slice(middle - SPOT_REACH, middle + SPOT_REACH + 1) for middle in centre)
        if crop.levels.ndim == 3 or crop.labels[region].any():
            return
        around = crop.levels[region]
        clutter = roughness(around)
        if crop.difference is None:
            faintest = max(24, 8 * clutter, 5 * deviation)
        else:
            faintest = max(11, 2 * clutter, 4 * deviation, 6 * float(crop.difference[region].std()))
        wanted = max(faintest, least) if least else faintest * log_uniform(random, (1, 4))
        height = min(wanted, 255 - around[SPOT_REACH, SPOT_REACH])
        if height < faintest:
            return
        around += height * spot
        crop.labels[region] = np.where(spot > 0.5, 1, np.where(spot > 0.1, VOID, 0))
        if crop.difference is not None:  # A slow target has left some of itself in the background.
            trail = np.roll(spot, tuple(random.integers(-4, 5, 2)), (0, 1)) * random.uniform(0, 0.3)
            crop.difference[region] += height * (spot - trail)

    def _place_for_a_spot(self) -> np.ndarray:
        """A third of the spots lie near the brightest thing in the crop."""
        levels, random = self._crop.levels, self._random
        last = np.array(levels.shape[:2]) - SPOT_REACH - 1
        centre = random.integers(SPOT_REACH, last + 1)
        if self._chance(1 / 3):
            brightest = np.unravel_index(levels.argmax(), levels.shape)[:2]
            centre = np.clip(brightest + random.integers(6, 16, 2) * random.choice((-1, 1), 2), SPOT_REACH, last)
        return centre

    def _noise(self, deviation: float) -> np.ndarray:
        return self._random.standard_normal(self._crop.levels.shape, np.float32) * np.float32(deviation)

    def _chance(self, share: float) -> bool:
        return self._random.random() < share


def zoom_factor(settings: Augmentation, random: np.random.Generator) -> float:
    return log_uniform(random, settings.zoom) if random.random() < settings.zoom_share else 1.0


def _corners_beside(targets: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The places of the mask's top left corner that leave a narrow gap to the nearest target."""
    distances = cv2.distanceTransform((~targets).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    gaps = cv2.erode(distances, mask.astype(np.uint8), anchor=(0, 0)) - 1
    rows, columns = np.subtract(targets.shape, mask.shape) + 1
    gaps = gaps[:rows, :columns]
    return np.argwhere((gaps >= NEIGHBOUR_GAP[0]) & (gaps <= NEIGHBOUR_GAP[1]))


def _spot(random: np.random.Generator) -> np.ndarray:
    """A tilted Gaussian spot whose peak is 1."""
    rows, columns = np.mgrid[-SPOT_REACH : SPOT_REACH + 1, -SPOT_REACH : SPOT_REACH + 1]
    rows, columns = rows + random.uniform(-0.5, 0.5), columns + random.uniform(-0.5, 0.5)
    angle, width = random.uniform(0, np.pi), log_uniform(random, (0.7, 2.0))
    along = (columns * np.cos(angle) + rows * np.sin(angle)) / (width * random.uniform(1, 1.7))
    across = (rows * np.cos(angle) - columns * np.sin(angle)) / width
    spot = np.exp(-(along**2 + across**2) / 2).astype(np.float32)
    return spot / spot.max()


def log_uniform(random: np.random.Generator, bounds: tuple[float, float]) -> float:
    return float(np.exp(random.uniform(*np.log(sorted(bounds)))))
