"""Automatic gain control (AGC): maps high-bit-depth frames onto the grey levels that networks train on.

The gain follows the scene's range and noise, and never its brightest pixel. So a target, a glint or a defect that
comes and goes leaves the rest of the picture as it was, and a background can be subtracted afterwards.
"""

import cv2
import numpy as np

from edge.data.defects import missing_pixels, picture_rows, repaired, telemetry_rows
from edge.data.gaps import filled
from edge.data.scene import Scene, measure

# All of these are grey levels.
KNEE, BRIGHTEST = 235.0, 270.0
SCENE_MIDDLE, SCENE_SPAN, MOST_SCENE_SPAN = 100.0, 110.0, 160.0
GAP_ROOM = 20.0  # what all the empty gaps in the scene's range may take together
LEAST_NOISE, MOST_NOISE, MOST_TEXTURE = 1.0, 3.0, 8.0  # standard deviations
SKYLINE_STEP = 100.0

MOST_LOCAL_GAIN = 16.0  # times the gain that would fit the whole scene
BACKGROUND_SIDE = 15  # Whatever is narrower than this many pixels keeps its full contrast.
SKYLINE_MARGIN = 6  # pixels
TONE_STEPS = 16384
BAND_ROWS = 32  # A table is looked up in bands, since that widens each index to eight bytes.


def as_eight_bit(frame: np.ndarray) -> np.ndarray | None:
    """Returns the 8-bit picture that `frame` is merely a wider copy of, if it is one."""
    if frame.dtype == np.uint8:
        return frame
    probe = frame[::16, ::16]
    for unit in (1, 257, 256) if frame.dtype == np.uint16 else (1, 1 / 255):
        if _is_on_grid(probe, unit) and _is_on_grid(frame, unit):
            return np.rint(frame / np.float32(unit)).astype(np.uint8)
    return None


def fixed_window(grey: np.ndarray, low: float, high: float, ignore: np.ndarray | None = None) -> np.ndarray:
    """Returns float32 grey levels, with `low` at 0 and `high` at 255."""
    grey = filled(grey, missing_pixels(grey, ignore))
    return eased(_scaled(grey, low, 255 / (high - low)), 255)


def automatic_gain(grey: np.ndarray, ignore: np.ndarray | None = None) -> np.ndarray:
    """Returns float32 grey levels. What lies under the bool array `ignore` has no effect on any of them."""
    grey, scene, gain = _measured_and_repaired(grey, ignore)
    low = float(scene.quantiles[0])
    levels = _scaled(grey, low, gain)
    quantiles = gain * (scene.quantiles - low)
    wanted = _fitted(quantiles, gain * scene.packed)
    if wanted[-1] < quantiles[-1]:
        _move_background(levels, quantiles, wanted)
    levels += np.float32(SCENE_MIDDLE - wanted[-1] / 2)
    return eased(levels, KNEE)


def eased(levels: np.ndarray, knee: float) -> np.ndarray:
    """Squeezes what lies above `knee` instead of clipping it, since targets live there. It works in place."""
    room = BRIGHTEST - knee
    bright = levels > knee
    if bright.any():
        excess = levels[bright] - knee
        levels[bright] = knee + room * (excess / (excess + room))
    return cv2.threshold(levels, 0, 0, cv2.THRESH_TOZERO, levels)[1]


def _measured_and_repaired(grey: np.ndarray, ignore: np.ndarray | None) -> tuple[np.ndarray, Scene, float]:
    """Returns the frame with no defects, and its scene and gain, which say how far off a defect must be."""
    missing = missing_pixels(grey, ignore)
    grey = filled(np.ascontiguousarray(grey), missing)
    smoothed = cv2.medianBlur(grey, 3)

    rows = picture_rows(len(grey))
    scene = measure(grey[rows], smoothed[rows], None if missing is None else missing[rows])
    low, high = float(scene.quantiles[0]), float(scene.quantiles[-1])
    gain = _gain(scene, grey)

    grey = repaired(grey, smoothed, low, gain)
    grey = filled(grey, telemetry_rows(grey, low, high, gain))
    return grey, scene, gain


def _gain(scene: Scene, grey: np.ndarray) -> float:
    """Returns grey levels for each of the frame's units."""
    # A constant frame has no range, but may still have a spot on it.
    span = max(scene.span, scene.noise) or float(np.ptp(grey)) or 1.0
    gain = SCENE_SPAN / span
    if scene.noise:
        # Noise must not look like targets, but whatever stands clear of the sky's noise must be seen.
        gain = min(gain, MOST_NOISE / scene.noise)
        visible = min(LEAST_NOISE / scene.quiet_noise, MOST_TEXTURE / scene.noise, MOST_LOCAL_GAIN * gain)
        gain = max(gain, visible)
    # Stretching the frame's finest step past one grey level would turn a smooth sky into terraces.
    return min(gain, 1 / scene.step) if scene.step else gain


def _fitted(quantiles: np.ndarray, packed: np.ndarray) -> np.ndarray:
    """Returns where the scene's quantiles should lie. Empty gaps shrink first, and the scene itself only if it must."""
    if packed[-1] > MOST_SCENE_SPAN:
        return packed * (MOST_SCENE_SPAN / packed[-1])
    gaps, room = quantiles - packed, min(GAP_ROOM, MOST_SCENE_SPAN - packed[-1])
    return quantiles if gaps[-1] <= room + 1 else packed + gaps * (room / gaps[-1])


def _move_background(levels: np.ndarray, quantiles: np.ndarray, wanted: np.ndarray) -> None:
    """Moves the background's `quantiles` to `wanted`, in place. Small things move with it and keep their contrast.

    This is the local gain, for a scene too wide for the grey levels, such as a cold sky over hot ground.
    """
    steps_per_level = (TONE_STEPS - 1) / quantiles[-1]
    steps = cv2.addWeighted(levels, steps_per_level, levels, 0, 0, dtype=cv2.CV_16U)  # It saturates at both ends.
    # An opening removes small bright things, and unlike a blur leaves no halo along the skyline.
    background = cv2.morphologyEx(steps, cv2.MORPH_OPEN, np.ones((BACKGROUND_SIDE,) * 2, np.uint8))
    # It also cuts the tips off that skyline, which would then look like targets.
    nearby = cv2.dilate(background, np.ones((2 * SKYLINE_MARGIN + 1,) * 2, np.uint8))
    cv2.min(steps, nearby, dst=steps)
    rise = cv2.subtract(nearby, background, dst=nearby)
    np.copyto(background, steps, where=rise > int(SKYLINE_STEP * steps_per_level))

    excess = np.interp(np.arange(TONE_STEPS), quantiles * steps_per_level, quantiles - wanted).astype(np.float32)
    for top in range(0, len(levels), BAND_ROWS):
        levels[top : top + BAND_ROWS] -= excess.take(background[top : top + BAND_ROWS], mode="clip")


def _scaled(grey: np.ndarray, low: float, gain: float) -> np.ndarray:
    levels = np.subtract(grey, np.float32(low), dtype=np.float32)
    levels *= np.float32(gain)
    return levels


def _is_on_grid(values: np.ndarray, unit: float) -> bool:
    if not (values.min() >= 0 and values.max() <= 255.001 * unit):
        return False
    levels = values / np.float32(unit)
    whole = np.rint(levels)
    return bool((np.abs(levels - whole) <= 4e-6 * whole).all())  # It is relative, so that tiny values are not zeros.
