"""The grey-level window of bundle formats 1 and 2, which is frozen.

Those bundles store FP32's predictions for frames that went through this window. The gate must give the engine the
very same inputs, or it would count the change of window as drift. Nothing but the gate uses it.
"""

import cv2
import numpy as np

from edge.bundle.manifest import Manifest
from edge.data.agc import eased
from edge.data.preprocess import Preprocessing

LAST_FORMAT = 2


def gate_preprocessing(manifest: Manifest) -> Preprocessing:
    """Returns the preprocessing with which the bundle's stored predictions were made."""
    if manifest.format > LAST_FORMAT:
        return manifest.preprocessing
    return _ReleasedPreprocessing(**dict(manifest.preprocessing))


class _ReleasedPreprocessing(Preprocessing):
    def _windowed(self, grey: np.ndarray, ignore: np.ndarray | None) -> np.ndarray:
        grey = _without_nan(grey)
        if self.window:
            return super()._windowed(grey, ignore)
        if self.polarity == "black-hot":
            grey = (65535 if grey.dtype == np.uint16 else 0) - grey
        return _found_window(grey)


def _without_nan(frame: np.ndarray) -> np.ndarray:
    valid = np.isfinite(frame)
    if valid.all():
        return frame
    known = np.where(valid, frame, np.float32(0))
    weight = cv2.blur(valid.astype(np.float32), (3, 3))
    typical = np.median(frame[valid]) if valid.any() else np.float32(0)
    fill = np.where(weight > 0.05, cv2.blur(known, (3, 3)) / np.maximum(weight, 0.05), typical)
    return np.where(valid, frame, fill)


def _found_window(frame: np.ndarray) -> np.ndarray:
    stride = max(1, int((frame.size / 4096) ** 0.5))
    left, right = frame[::stride, :-1:stride], frame[::stride, 1::stride]
    low, high = np.percentile(left, (0.5, 97))
    peak = float(frame.max())

    differences = np.abs(left.astype(np.float32) - right).ravel()
    keep, steps = int(0.9 * differences.size), differences[differences > 0]
    step = float(steps.min()) if steps.size > differences.size / 50 else float(frame.dtype.kind == "u")
    noise = max(float(np.partition(differences, keep)[:keep].mean()) / 0.93, step / 2)
    span = max(high - low, noise) or (peak - low) / 255 or 1.0
    noise = noise or span / 255
    most_gain = min(220 / span, 5 / noise, 1 / step if step else np.inf)
    least_gain = min(60 / span, 0.5 / noise, most_gain)

    reach = max(peak - low, span)
    is_saturated = peak in (1023, 4095, 16383, 65520, 65532, 65535) or np.count_nonzero(frame == peak) > 81
    is_glint = reach * least_gain > 440 or (reach * most_gain > 220 and is_saturated)
    if is_glint:
        halo = cv2.dilate((frame > low + reach / 2).view(np.uint8), np.ones((15, 15), np.uint8))
        reach = max(float(frame[halo == 0].max(initial=frame.min())) - low, span)
    gain = np.clip(220 / reach, least_gain, most_gain)
    floor = max(15, min(235 - gain * reach, np.inf if is_glint else 110 - gain * span / 2))
    return eased((frame.astype(np.float32) - np.float32(low)) * np.float32(gain) + np.float32(floor), 235)
