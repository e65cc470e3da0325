"""Performance plots: ROC, confusion matrix, calibration, net benefit, agreement, permutations."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from neurodx.reports.plotting import (
    BLUE,
    COLOURS,
    GREY,
    MAX_VECTOR_POINTS,
    ORANGE,
    WIDTH,
    as_svg,
    truncate_label,
)


@as_svg
def plot_performance(
    roc_curves: Sequence[tuple[str, float, pd.DataFrame]],
    confusion: NDArray[np.float64],
    calibration: Mapping[str, pd.DataFrame],
    classes: Sequence[str],
) -> Figure:
    """Plot ROC curves (name, AUC, points), the confusion matrix and the calibration curves."""
    figure = Figure(figsize=(WIDTH, 2.55))
    left, middle, right = figure.subplots(1, 3)
    _draw_roc(left, roc_curves)
    _draw_confusion(middle, confusion, [truncate_label(name, 20) for name in classes])
    _draw_calibration(right, calibration)
    return figure


@as_svg
def plot_decision_curves(classes: Mapping[str, Mapping[str, pd.DataFrame]]) -> Figure:
    """Plot a panel for each class, with each model's net benefit and the two default strategies."""
    column_count = min(len(classes), 3)
    row_count = -(-len(classes) // column_count)
    figure = Figure(figsize=(WIDTH, 0.3 + 2.1 * row_count))
    for number, (name, curves) in enumerate(classes.items(), 1):
        axes = figure.add_subplot(row_count, column_count, number)
        for order, (model, curve) in enumerate(curves.items()):
            label = truncate_label(model, 24)
            axes.plot(curve["threshold"], curve["net_benefit"], label=label, zorder=9 - order)
        first = next(iter(curves.values()))
        axes.plot(first["threshold"], first["treat_all"], "--", c=GREY, lw=0.9, label="Treat all")
        axes.axhline(0, color="black", linewidth=0.7, label="Treat none")
        top = 1.1 * max(first["treat_all"].max(), first["net_benefit"].max(), 0.01)
        axes.set(xlim=(0, 1), ylim=(-top / 4, top), title=truncate_label(name, 24))
        axes.set(xlabel="Threshold probability", ylabel="Net benefit")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=4)
    return figure


@as_svg
def plot_agreement(outcomes: pd.DataFrame, quantity: str) -> Figure:
    """Plot predicted against observed values `y`, and the errors or the brain-age `gap`."""
    figure = Figure(figsize=(WIDTH, 3))
    left, right = figure.subplots(1, 2, sharex=True)
    y, predicted, name = outcomes["y"], outcomes["prediction"], truncate_label(quantity)
    style = {
        "ms": 3,
        "mew": 0,
        "alpha": 0.5,
        "color": BLUE,
        "rasterized": len(y) > MAX_VECTOR_POINTS,
    }
    left.plot(y, predicted, "o", **style)
    left.axline((y.mean(), y.mean()), slope=1, color=GREY, linewidth=0.6, linestyle=":")
    left.set(title="(a) Prediction", xlabel=f"Observed {name}", ylabel=f"Predicted {name}")
    right.plot(y, outcomes.get("gap", predicted - y), "o", **style)
    if "gap" in outcomes and outcomes["gap"].isna().all():
        message = "No age is within the training range"
        right.text(0.5, 0.6, message, ha="center", transform=right.transAxes)
        right.set_yticks([])
    right.axhline(0, color=GREY, linewidth=0.6, linestyle=":")
    title, label = (
        ("Gap", "Predicted minus expected")
        if "gap" in outcomes
        else ("Error", "Predicted minus observed")
    )
    right.set(title=f"(b) {title}", xlabel=f"Observed {name}", ylabel=label)
    return figure


@as_svg
def plot_permutations(shuffled: Sequence[float], observed: float, metric: str) -> Figure:
    figure = Figure(figsize=(WIDTH, 1.9))
    axes = figure.subplots()
    lowest = np.nanmin([0, observed, *shuffled])
    axes.hist(
        shuffled, bins=np.linspace(lowest, 1, 101).tolist(), color=GREY, label="Shuffled labels"
    )
    axes.axvline(observed, color=ORANGE, label=f"True labels ({observed:.2f})")
    axes.set(xlabel=metric, ylabel="Permutations", xlim=(lowest, 1.005))
    axes.locator_params(axis="y", integer=True)
    axes.legend(loc="upper left")
    return figure


def _draw_unit_square(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.6, linestyle=":")
    ticks = np.linspace(0, 1, 6)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xticks=ticks, yticks=ticks, aspect="equal")


def _draw_roc(axes: Axes, curves: Sequence[tuple[str, float, pd.DataFrame]]) -> None:
    _draw_unit_square(axes)
    for order, (name, area, curve) in enumerate(curves):
        name = f"{truncate_label(name, 20)} ({area:.2f})".replace("(nan)", "(n/a)")
        axes.plot(curve["false_positive_rate"], curve["sensitivity"], label=name, zorder=9 - order)
    axes.set(title="(a) ROC curve and AUC", xlabel="False-positive rate", ylabel="Sensitivity")
    axes.legend(loc="lower right", handlelength=1, borderaxespad=0, labelspacing=0.25)


def _draw_confusion(axes: Axes, counts: NDArray[np.float64], classes: Sequence[str]) -> None:
    proportions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-9)
    axes.pcolormesh(proportions, cmap="Blues", vmin=0, vmax=1, edgecolor="white")
    for (true, predicted), proportion in np.ndenumerate(proportions):
        text = f"{counts.round(1)[true, predicted]:,g}\n{proportion:.0%}"
        colour = "white" if proportion > 0.55 else "black"
        axes.text(
            predicted + 0.5,
            true + 0.5,
            text,
            ha="center",
            va="center",
            color=colour,
            size=min(8, 28 / len(classes)),
        )
    centres, fits = np.arange(len(classes)) + 0.5, len(classes) * max(map(len, classes)) <= 34
    axes.set_xticks(
        centres, classes, fontsize=7, rotation=0 if fits else 30, ha="center" if fits else "right"
    )
    axes.set_yticks(centres, classes, fontsize=7, rotation=90 * fits, va="center")
    axes.set(
        title="(b) Confusion",
        xlabel="Predicted",
        ylabel="Diagnosis",
        aspect=1,
        ylim=(len(classes), 0),
    )
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _draw_calibration(axes: Axes, classes: Mapping[str, pd.DataFrame]) -> None:
    _draw_unit_square(axes)
    max_count = max(bins["people"].max() for bins in classes.values())
    for index, bins in enumerate(classes.values()):
        colour, points = COLOURS[index % len(COLOURS)], (bins["predicted"], bins["observed"])
        axes.plot(*points, color=colour, linewidth=0.8)
        axes.scatter(*points, 4 + 60 * bins["people"] / max_count, colour, clip_on=False, zorder=3)
    subject = truncate_label(next(iter(classes)), 20) if len(classes) == 1 else "each class"
    axes.set(
        title="(c) Calibration", xlabel=f"Probability of {subject}", ylabel="Observed proportion"
    )
