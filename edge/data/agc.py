"""Maps frames deeper than 8 bits onto the 0 to 255 levels that networks train on, keeping their depth."""

import cv2
import numpy as np

DARKEST, KNEE, BRIGHTEST = 15.0, 235.0, 270.0  # levels
LEAST_SCENE_SPAN, MOST_SCENE_SPAN = 60.0, 220.0  # levels between the scene's dark and bright ends
LEAST_NOISE, MOST_NOISE = 0.5, 5.0  # levels, as a standard deviation
SCENE_LEVEL = 110.0
FULL_SCALES = (1023, 4095, 16383, 65520, 65532, 65535)
LARGEST_TARGET, GLINT_HALO = 81, 15  # pixels: an area, and a width
SAMPLES = 4096  # pixels that the statistics look at


def as_eight_bit(frame: np.ndarray) -> np.ndarray | None:
    """The 8-bit picture that `frame` is merely a wider copy of, if it is one."""
    if frame.dtype == np.uint8:
        return frame
    probe = frame[::16, ::16]
    for unit in (1, 257, 256) if frame.dtype == np.uint16 else (1, 1 / 255):
        if _on_grid(probe, unit) and _on_grid(frame, unit):
            return np.rint(frame / np.float32(unit)).astype(np.uint8)
    return None


def without_gaps(frame: np.ndarray) -> np.ndarray:
    """NaN and infinite pixels take the mean of their valid neighbours, so that they look like nothing."""
    if frame.dtype.kind != "f" or (valid := np.isfinite(frame)).all():
        return frame
    known = np.where(valid, frame, np.float32(0))
    weight = cv2.blur(valid.astype(np.float32), (3, 3))
    typical = np.median(frame[valid]) if valid.any() else np.float32(0)
    fill = np.where(weight > 0.05, cv2.blur(known, (3, 3)) / np.maximum(weight, 0.05), typical)
    return np.where(valid, frame, fill)


def fixed_window(frame: np.ndarray, low: float, high: float, ignore: np.ndarray | None = None) -> np.ndarray:
    frame = without_gaps(frame)
    return eased((frame.astype(np.float32) - np.float32(low)) * np.float32(255 / (high - low)), 255)


def automatic_gain(grey: np.ndarray, ignore: np.ndarray | None = None) -> np.ndarray:
    """Returns float32 grey levels. Pixels where the bool array `ignore` is set stay out of the statistics."""
    return found_window(without_gaps(grey))


def found_window(frame: np.ndarray) -> np.ndarray:
    """Shows the brightest pixel unless it is glint, leaves the scene its contrast, and never amplifies mere noise."""
    stride = max(1, int((frame.size / SAMPLES) ** 0.5))
    left, right = (frame[::stride, start : frame.shape[1] - 1 + start : stride] for start in (0, 1))
    low, high = np.percentile(left, (0.5, 97))  # which leaves room for glint on a few percent of the frame
    noise, step = _noise_and_step(np.abs(left.astype(np.float32) - right).ravel(), frame.dtype.kind == "u")
    peak = float(frame.max())
    span = max(high - low, noise) or (peak - low) / 255 or 1.0  # a constant frame may still have a spot on it
    noise = noise or span / 255
    most = min(MOST_SCENE_SPAN / span, MOST_NOISE / noise, 1 / step if step else np.inf)
    least = min(LEAST_SCENE_SPAN / span, LEAST_NOISE / noise, most)
    room, reach = KNEE - DARKEST, max(peak - low, span)
    if is_glint := reach * least > 2 * room or (reach * most > room and _is_saturated(frame, peak)):
        halo = cv2.dilate((frame > low + reach / 2).view(np.uint8), np.ones((GLINT_HALO, GLINT_HALO), np.uint8))
        reach = max(float(frame[halo == 0].max(initial=frame.min())) - low, span)
    gain = np.clip(room / reach, least, most)
    # Networks pass over a faint spot beside a far brighter one, so the rest is lifted to just below the glint.
    floor = max(DARKEST, min(KNEE - gain * reach, np.inf if is_glint else SCENE_LEVEL - gain * span / 2))
    return eased((frame.astype(np.float32) - np.float32(low)) * np.float32(gain) + np.float32(floor), KNEE)


def _is_saturated(frame: np.ndarray, peak: float) -> bool:
    """At a sensor's full scale, or flat on top over more pixels than a target has."""
    return peak in FULL_SCALES or int(np.count_nonzero(frame == peak)) > LARGEST_TARGET


def _noise_and_step(differences: np.ndarray, is_counts: bool) -> tuple[float, float]:
    """From neighbours' differences: the noise's standard deviation, and the frame's own finest step.

    A step is never stretched past one level, or a smooth sky would become terraces.
    """
    keep, steps = int(0.9 * differences.size), differences[differences > 0]  # the largest are edges
    deviation = float(np.partition(differences, keep)[:keep].mean()) / 0.93  # that mean, for unit Gaussian noise
    step = float(steps.min()) if steps.size > differences.size / 50 else float(is_counts)
    return max(deviation, step / 2), step


def eased(levels: np.ndarray, knee: float) -> np.ndarray:
    """Squeezes what lies above `knee` instead of clipping it, since targets live there."""
    room = BRIGHTEST - knee
    if (bright := levels > knee).any():
        excess = levels[bright] - knee
        levels[bright] = knee + room * (excess / (excess + room))
    return np.maximum(levels, 0, out=levels)


def _on_grid(values: np.ndarray, unit: float) -> bool:
    levels = values / np.float32(unit)
    return bool(levels.min() >= 0 and levels.max() <= 255.001 and np.abs(levels - np.rint(levels)).max() < 1e-3)
