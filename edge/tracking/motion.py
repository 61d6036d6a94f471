"""A constant-velocity Kalman filter. Both axes share one covariance, so a step is a few scalar operations."""

import math

START_SPEED = 250.0  # This is the standard deviation of a new target's speed, in pixels a second.
ACCELERATION = 400.0  # This is the variance that the speed gains in a second.
SURPRISE = 4.0  # A squared error this many times its variance is taken for a manoeuvre.


class Motion:
    """Positions are in pixels of the frame. Velocities are in pixels a second, relative to the scene."""

    def __init__(self, x: float, y: float, variance: float) -> None:
        self.x, self.y, self.vx, self.vy = x, y, 0.0, 0.0
        self.variance, self._cross_variance, self._speed_variance = variance, 0.0, START_SPEED**2

    @property
    def speed(self) -> float:
        return math.hypot(self.vx, self.vy)

    def predict(self, seconds: float) -> None:
        self.x += self.vx * seconds
        self.y += self.vy * seconds
        gained = ACCELERATION * seconds
        self.variance += seconds * (2 * self._cross_variance + seconds * (self._speed_variance + gained / 3))
        self._cross_variance += seconds * (self._speed_variance + gained / 2)
        self._speed_variance += gained

    def correct(self, x: float, y: float, variance: float) -> None:
        """Takes a measured position, and the variance of that measurement."""
        error_x, error_y = x - self.x, y - self.y
        surprise = (error_x * error_x + error_y * error_y) / (SURPRISE * (self.variance + variance))
        if surprise > 1:  # The target turned or stopped, so the past counts for less.
            self.variance *= surprise
            self._cross_variance *= surprise
            self._speed_variance *= surprise
        position_gain = self.variance / (self.variance + variance)
        speed_gain = self._cross_variance / (self.variance + variance)
        self.x += position_gain * error_x
        self.y += position_gain * error_y
        self.vx += speed_gain * error_x
        self.vy += speed_gain * error_y
        self._speed_variance -= speed_gain * self._cross_variance
        self._cross_variance *= 1 - position_gain
        self.variance *= 1 - position_gain
