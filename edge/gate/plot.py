"""Draws Pd against false alarms."""

import io
import math
from collections.abc import Mapping, Sequence

from edge.metrics.curve import CurvePoint

LINE_STYLES = ("#d55e00", "-"), ("#555555", "--"), ("#0072b2", ":")  # The last curve gets the first.
LABEL_GAP = 0.09  # Labelled points lie at least this share of the plot apart.


def plot_curves(curves: Mapping[str, Sequence[CurvePoint]], threshold: float) -> bytes | None:
    """Returns an SVG in which the last curve has its thresholds labelled, or None if there are no targets."""
    main = list(curves.values())[-1] if curves else ()
    if not main or main[0].pd is None:
        return None
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.3))
    axes = figure.add_axes((0.11, 0.15, 0.86, 0.82))
    for (name, points), (colour, dashes) in zip(reversed(list(curves.items())), LINE_STYLES, strict=False):
        alarms, found = [point.false_alarms_per_frame for point in points], [point.pd or 0 for point in points]
        axes.plot(alarms, found, dashes, color=colour, label=name, marker="." if points is main else "")
    axes.margins(0.08, 0.12)
    axes.set(xlabel="False alarms a frame", ylabel="Targets found (Pd), %")
    axes.set_yticks([tick for tick in axes.get_yticks() if axes.get_ylim()[0] <= tick <= min(100, axes.get_ylim()[1])])
    axes.grid(alpha=0.3)
    if len(curves) > 1:
        axes.legend(loc="lower right")

    labelled: list[Sequence[float]] = []
    for point in sorted(main, key=lambda point: point.threshold != threshold):
        place = point.false_alarms_per_frame, point.pd or 0
        on_plot = axes.transLimits.transform(place).tolist()
        if all(math.dist(on_plot, other) > LABEL_GAP for other in labelled):
            labelled.append(on_plot)
            weight = "bold" if point.threshold == threshold else "normal"
            axes.annotate(f"{point.threshold:g}", place, (5, -11), textcoords="offset points", size=9, weight=weight)
        if point.threshold == threshold:
            axes.plot(*place, "o", color=LINE_STYLES[0][0], markersize=8)
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Creator": None, "Date": None})
    return picture.getvalue()
