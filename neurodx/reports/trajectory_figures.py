"""Spaghetti plots: each participant's visits, with each group's mean line."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from neurodx.reports.plotting import COLOURS, MAX_VECTOR_POINTS, WIDTH, as_svg, truncate_label


@dataclass(frozen=True)
class Trajectories:
    """One feature's observations."""

    feature: str
    unit: str
    # `participant`, `group` (a row number of `rates`), `years` from the participant's first
    # observation and `value`, sorted by participant and time.
    visits: pd.DataFrame
    # A row for each `group`: `baseline`, and `rate` with its interval `rate_low` and `rate_high`.
    rates: pd.DataFrame


@as_svg
def plot_trajectories(features: Sequence[Trajectories]) -> Figure:
    """Plot a row for each feature: its values, and their change from the first visit."""
    figure = Figure(figsize=(WIDTH, 0.55 + 1.75 * len(features)))
    grid = figure.subplots(len(features), 2, sharex=True, squeeze=False)
    for (value_axes, change_axes), item in zip(grid, features, strict=True):
        visits, unit = item.visits, f" ({truncate_label(item.unit, 16)})" * bool(item.unit)
        changes = visits["value"] - visits.groupby("participant")["value"].transform("first")
        _draw_participants(value_axes, visits)
        _draw_participants(change_axes, visits.assign(value=changes))
        _draw_means(value_axes, visits, item.rates)
        _draw_means(change_axes, visits, item.rates.assign(baseline=0.0))
        change_axes.axhline(0, color="black", linewidth=0.5, zorder=2)
        value_axes.set(title=truncate_label(item.feature, 50), ylabel=f"Value{unit}")
        change_axes.set_ylabel(f"Change{unit}")
    for axes in grid[-1]:
        axes.set_xlabel("Years from the first visit")
    labels = [truncate_label(group, 30) for group in features[0].rates["group"]]
    figure.legend(grid[0, 0].lines, labels, loc="outside upper right", ncols=4)
    return figure


def _draw_participants(axes: Axes, visits: pd.DataFrame) -> None:
    starts = np.flatnonzero(~visits["participant"].duplicated())
    lines = np.split(visits[["years", "value"]].to_numpy(), starts[1:])
    colours = to_rgba_array(COLOURS)[visits["group"].to_numpy()[starts] % len(COLOURS)]
    # In a shuffled order, no group covers another.
    order = np.random.default_rng(0).permutation(len(lines))
    collection = LineCollection(
        [lines[index] for index in order],
        colors=colours[order],
        alpha=float(np.clip(3 / np.sqrt(len(lines)), 0.04, 0.5)),
        linewidths=0.6,
        zorder=1,
        rasterized=len(visits) > MAX_VECTOR_POINTS,
    )
    axes.add_collection(collection)
    axes.autoscale_view()


def _draw_means(axes: Axes, visits: pd.DataFrame, rates: pd.DataFrame) -> None:
    """Draw each group's line over 95% of its visits, with the band of its rate's interval."""
    for index, group in enumerate(rates.itertuples()):
        years = np.array([0, visits.loc[visits["group"] == index, "years"].quantile(0.95)])
        mean, low, high = group.baseline + np.outer(
            [group.rate, group.rate_low, group.rate_high], years
        )
        colour, outline = COLOURS[index % len(COLOURS)], withStroke(linewidth=3.6, foreground="w")
        axes.fill_between(years, low, high, color=colour, alpha=0.15, linewidth=0, zorder=2)
        axes.plot(years, mean, color=colour, linewidth=2, path_effects=[outline], zorder=3)
