"""The failures that users are meant to see."""


class EdgeError(Exception):
    """Bad input or a missing component. The message names the cause and the fix."""

    exit_code = 2


class GateFailed(EdgeError):
    """An engine does not hold its budgets."""

    exit_code = 3
