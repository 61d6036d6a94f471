"""What a camera saw before: a running background, and how each new frame differs from it."""

from typing import NamedTuple

import cv2
import numpy as np

# The background is the mean of about this many frames. It is fewer while the camera turns, since a shift is not exact.
MEMORY_FRAMES, TURNING_MEMORY_FRAMES = 50, 8
SETTLING_FRAMES = 16  # "Known" rises from 0 to 1 over this many frames.
LARGEST_RISE = 4.0  # Of a brighter pixel, only this many grey levels count, so a target that stops fades slowly.
LARGEST_DIFFERENCE, DIFFERENCE_UNIT = 32.0, 16.0  # These are in grey levels.

THUMBNAIL_PIXELS = 5120
MOST_STEPS = 4
STEEPEST_SLOPE = 3.0  # Steeper edges count no more than this, so that one bright target cannot steer the fit.
LEAST_TEXTURE = 0.1  # With a smaller mean squared slope, the scene shows nothing to follow.
LARGEST_MISMATCH = 1.3  # This is the error after the fit, over the scene's own mean slope.
GAINS = 0.4, 2.5


class Change(NamedTuple):
    """How the background must change to match a frame."""

    gain: float = 1.0
    offset: float = 0.0
    dx: float = 0.0  # pixels
    dy: float = 0.0


class History:
    """Give it the frames of one camera in order. It follows shifts and gain steps, and starts again after a jump."""

    def __init__(self) -> None:
        self.shift = 0.0, 0.0  # The scene moved by this many pixels, right and down, in the last frame.
        self._background = self._known = np.zeros((0, 0), np.float32)
        # A large frame's arrays take longer to allocate than to fill, so these are used again for each frame.
        self._frame = self._spare = self._background
        self._age = self._turning = self._settling = 0
        self._slack = 0.0, 0.0  # The background moves by whole pixels only, which never blurs it. This is the rest.

    def advance(self, levels: np.ndarray, difference: np.ndarray, known: np.ndarray, gain: float = 1.0) -> None:
        """Takes a frame's grey levels, and fills the network's two history planes. `gain` scales the difference."""
        has_same_size = levels.shape == self._frame.shape
        if not has_same_size:
            self._frame, self._spare, self._background, self._known = np.empty((4, *levels.shape), np.float32)
        frame = self._frame
        frame[...] = levels
        change = _fitted(self._background, frame) if has_same_size else None
        if change is None:
            self._restart(frame)
            difference[...] = known[...] = 0
            return
        self._follow(change, frame)
        self._age = min(self._age + 1, TURNING_MEMORY_FRAMES if self._turning else MEMORY_FRAMES)
        if self._settling:
            np.minimum(self._known + np.float32(1 / SETTLING_FRAMES), 1, out=self._known)
            self._settling -= 1
        known[...] = self._known

        if self._turning:
            beyond_neighbours(frame, self._background, self._spare, difference)
        rise = cv2.subtract(frame, self._background, self._spare)
        as_plane(difference if self._turning else rise, difference, gain)
        cv2.threshold(rise, LARGEST_RISE, 0, cv2.THRESH_TRUNC, rise)
        cv2.scaleAdd(rise, 1 / self._age, self._background, self._background)
        self._turning = max(self._turning - 1, 0)

    def _restart(self, frame: np.ndarray) -> None:
        self._background[...], self._known[...] = frame, 0
        self._age, self._turning, self._settling = 1, 0, SETTLING_FRAMES
        self.shift = self._slack = 0.0, 0.0

    def _follow(self, change: Change, frame: np.ndarray) -> None:
        cv2.addWeighted(self._background, change.gain, self._background, 0, change.offset, self._background)
        right, down = round(change.dx), round(change.dy)
        self.shift = change.dx - self._slack[0], change.dy - self._slack[1]
        self._slack = change.dx - right, change.dy - down
        if right or down:
            self._spare[...] = frame
            self._background, self._spare = _moved(self._background, right, down, self._spare), self._background
            self._spare[...] = 0
            self._known, self._spare = _moved(self._known, right, down, self._spare), self._known
            self._turning = self._settling = SETTLING_FRAMES


def beyond_neighbours(
    frame: np.ndarray, background: np.ndarray, spare: np.ndarray | None = None, out: np.ndarray | None = None
) -> np.ndarray:
    """The part of the difference that an error of one pixel in the background's place cannot explain."""
    neighbours = np.ones((3, 3), np.uint8)
    darkest = cv2.erode(background, neighbours, out)
    brightest = cv2.dilate(background, neighbours, spare)
    explained = cv2.min(cv2.max(frame, darkest, darkest), brightest, darkest)
    return cv2.subtract(frame, explained, explained)


def as_plane(difference: np.ndarray, out: np.ndarray, gain: float = 1.0) -> None:
    """Scales a difference in grey levels for the network."""
    largest = LARGEST_DIFFERENCE / gain
    np.clip(difference, -largest, largest, out=out)
    out *= np.float32(gain / DIFFERENCE_UNIT)


def _moved(picture: np.ndarray, right: int, down: int, canvas: np.ndarray) -> np.ndarray:
    """The canvas shows where the picture no longer reaches."""
    height, width = picture.shape
    source = picture[max(-down, 0) : height - max(down, 0), max(-right, 0) : width - max(right, 0)]
    canvas[max(down, 0) : height + min(down, 0), max(right, 0) : width + min(right, 0)] = source
    return canvas


def _fitted(background: np.ndarray, frame: np.ndarray) -> Change | None:
    """Fits gain, offset and shift on thumbnails (the Lucas-Kanade method). None means that the scene is another one."""
    scale = max(2, round((frame.size / THUMBNAIL_PIXELS) ** 0.5))
    before, after = _thumbnail(background, scale), _thumbnail(frame, scale)
    change, predicted = Change(), before
    for _ in range(MOST_STEPS):
        step = _step(predicted, after)
        gain, offset = step.gain * change.gain, step.gain * change.offset + step.offset
        change = Change(gain, offset, change.dx + step.dx, change.dy + step.dy)
        if max(abs(step.dx), abs(step.dy)) < 0.05 and abs(step.gain - 1) < 0.01 and abs(step.offset) < 1:
            break
        placement = np.array([[1, 0, change.dx], [0, 1, change.dy]])
        predicted = cv2.warpAffine(before, placement, before.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
        predicted = predicted * np.float32(gain) + np.float32(offset)

    slope = cv2.norm(after[1:], after[:-1], cv2.NORM_L1) + cv2.norm(after[:, 1:], after[:, :-1], cv2.NORM_L1)
    mismatch = cv2.norm(after, predicted, cv2.NORM_L1) / (slope / 2 + 0.5 * after.size)
    is_near = max(abs(change.dx), abs(change.dy)) < min(before.shape) / 4
    if mismatch < LARGEST_MISMATCH and is_near and GAINS[0] < change.gain < GAINS[1]:
        return change._replace(dx=change.dx * scale, dy=change.dy * scale)
    return None


def _thumbnail(picture: np.ndarray, scale: int) -> np.ndarray:
    height, width = picture.shape[0] // scale, picture.shape[1] // scale
    picture = picture[: height * scale, : width * scale]
    if scale > 2 and scale % 2 == 0:  # OpenCV has a much faster path for halving.
        return _thumbnail(cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), scale // 2)
    return cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)


def _step(predicted: np.ndarray, seen: np.ndarray) -> Change:
    """One least-squares step, damped towards no change."""
    terms = np.empty((5, *seen.shape), np.float32)
    contrast, ones, across, down, error = terms
    mean = cv2.mean(predicted)[0]
    np.subtract(predicted, np.float32(mean), out=contrast)
    ones[...] = 1
    cv2.Sobel(predicted, -1, 1, 0, across, ksize=1, scale=-0.5)
    cv2.Sobel(predicted, -1, 0, 1, down, ksize=1, scale=-0.5)
    np.subtract(seen, predicted, out=error)
    outlier = 8 * cv2.norm(error, cv2.NORM_L1) / error.size + 1
    np.clip(error, -outlier, outlier, out=error)
    weights = terms[:4].copy()
    np.clip(weights[2:], -STEEPEST_SLOPE, STEEPEST_SLOPE, out=weights[2:])

    products = weights.reshape(4, -1) @ terms.reshape(5, -1).T / seen.size
    damping = np.diag(np.array([1, 0, LEAST_TEXTURE, LEAST_TEXTURE], np.float32))
    gain, offset, dx, dy = cv2.solve(products[:, :4] + damping, products[:, 4:])[1].ravel().tolist()
    return Change(1 + gain, offset - gain * mean, dx, dy)
