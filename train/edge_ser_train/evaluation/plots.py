"""The report's plots. Each function returns an SVG image as a data URL."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.legend import Legend

BLUE, ORANGE, GREY = "#2563a8", "#d08700", "#d5dae1"
WIDTH_INCHES, HEIGHT_INCHES = 4.6, 2.6
# Minimum ranges of the y axis, so that a negligible gain does not look large.
MIN_RELATIVE_FITNESS_RANGE = 0.1
MIN_SCORE_RANGE_PERCENT = 10


def plot_convergence(history: Sequence[float]) -> str:
    min_range = MIN_RELATIVE_FITNESS_RANGE * max(map(abs, history))
    axes = _create_axes(
        xlabel="evaluations",
        ylabel="best fitness (lower is better)",
        ylim=_compute_limits(history, min_range),
    )
    axes.step(range(1, len(history) + 1), history, where="post", color=BLUE)
    return _to_data_url(axes)


def plot_kept_by_group(groups: Sequence[tuple[str, int, int]]) -> str:
    """Plot `groups`, which are triples of title, kept feature count and total feature count."""
    titles, kept_counts, total_counts = zip(*groups, strict=True)
    axes = _create_axes(max(HEIGHT_INCHES, 0.6 + 0.22 * len(groups)), xlabel="features")
    positions = range(len(groups))
    bars = axes.barh(positions, total_counts, color=GREY)
    axes.barh(positions, kept_counts, color=BLUE)
    counts = [f"{kept_count} of {total_count}" for _, kept_count, total_count in groups]
    axes.bar_label(bars, counts, padding=3, fontsize="small")
    axes.set_yticks(positions, titles, fontsize="small")
    axes.set(xlim=(0, 1.4 * max(total_counts)), ylim=(len(groups) - 0.5, -0.5))
    return _to_data_url(axes)


def plot_score_against_size(selection: Mapping[str, Any], kept_count: int) -> str:
    """Plot the `ranking_curve` of report.json's `selection`, and mark the model's mask."""
    counts, scores = zip(*selection["ranking_curve"], strict=True)
    limits = _compute_limits([*scores, selection["score_after"]], MIN_SCORE_RANGE_PERCENT)
    y_label = f"held-out {selection['metric']} (%)"
    axes = _create_axes(xlabel="features kept", ylabel=y_label, xscale="log", ylim=limits)
    axes.plot(counts, scores, marker=".", color=BLUE, label="highest-ranked features")
    axes.plot(kept_count, selection["score_after"], "D", color=ORANGE, label="this model's mask")
    axes.set_xticks(ticks := counts[:: -1 - len(counts) // 9], map(str, ticks), fontsize="small")
    axes.minorticks_off()
    axes.legend(frameon=False, fontsize="small")
    return _to_data_url(axes)


def plot_recall_curve(points: Sequence[Mapping[str, Any]], current_rate: float | None) -> str:
    """Plot report.json's `recall_curve`, against the measured rate if there is one.

    A vertical line marks the point whose requested rate is `current_rate`, from 0 to 1.
    """
    axes = _create_axes(1.25 * HEIGHT_INCHES)
    is_measured = points[0]["measured_rate"] is not None
    rates = [point["measured_rate" if is_measured else "requested_rate"] for point in points]
    recalls = {name: [point["recall"][name] for point in points] for name in points[0]["recall"]}
    draw_recall_curve(axes, rates, recalls).set(loc="lower left", bbox_to_anchor=(0, 1))
    if current_rate:
        requested_rates = [point["requested_rate"] for point in points]
        position = float(np.interp(100 * current_rate, requested_rates, rates))
        axes.axvline(position, color=GREY, linewidth=4, zorder=0)
    axes.set_xlabel(f"{'measured' if is_measured else 'requested'} false-alarm rate (%)")
    return _to_data_url(axes)


def draw_recall_curve(
    axes: "Axes", rates: Sequence[float], recalls: Mapping[str, Sequence[float]]
) -> "Legend":
    """Draw a line for each emotion in `recalls`. Rates and recalls are in percent."""
    lines = [axes.plot(rates, values, marker=".", clip_on=False)[0] for values in recalls.values()]
    axes.set(xlabel="false-alarm rate (%)", ylabel="recall (%)", xlim=(0, None), ylim=(0, 100))
    axes.spines[["top", "right"]].set_visible(False)
    legend = axes.legend(lines, list(recalls), frameon=False, fontsize="small", ncols=3)
    for text in legend.get_texts():
        text.set_parse_math(False)  # Labels are users' text.
    return legend


def _compute_limits(values: Sequence[float], min_range: float) -> tuple[float, float]:
    low, high = min(values), max(values)
    centre, half_range = (low + high) / 2, 0.55 * (max(high - low, min_range) or 1)
    return centre - half_range, centre + half_range


def _create_axes(height_inches: float = HEIGHT_INCHES, **properties: Any) -> "Axes":
    from matplotlib.figure import Figure

    axes = Figure((WIDTH_INCHES, height_inches), layout="constrained").subplots()
    axes.set(**properties)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _to_data_url(axes: "Axes") -> str:
    svg = io.BytesIO()
    axes.figure.figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
