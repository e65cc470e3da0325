"""The participants' values behind a finding: scatter plots, or box and strip plots."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from neurodx.reports.plotting import COLOURS, MAX_VECTOR_POINTS, WIDTH, as_svg, truncate_label

COLUMN_COUNT = 3


@dataclass(frozen=True)
class FindingPanel:
    title: str
    # The line below the title.
    statistic: str
    y_label: str
    # A row for each participant: `value` and the categorical `group`. A scatter plot also has `x`
    # and, if it has curves, `fitted`.
    points: pd.DataFrame


@as_svg
def plot_findings(panels: Sequence[FindingPanel], x_label: str) -> Figure:
    """Plot `panels` in a grid. They have the same groups, and the same variable `x`, if any."""
    row_count = -(-len(panels) // COLUMN_COUNT)
    figure = Figure(figsize=(WIDTH, 0.2 + 2.3 * row_count))
    grid = figure.subplots(row_count, COLUMN_COUNT, squeeze=False).ravel()
    for axes, panel in zip(grid, panels, strict=False):
        title = textwrap.fill(truncate_label(panel.title, 64), 32)
        axes.set_title(f"{title}\n{panel.statistic}", fontsize=7.5, fontweight="normal")
        axes.set(xlabel=truncate_label(x_label), ylabel=truncate_label(panel.y_label, 40))
        (_draw_scatter if "x" in panel.points else _draw_boxes)(axes, panel.points)
    for axes in grid[len(panels) :]:
        axes.set_axis_off()
    groups = panels[0].points["group"].cat.categories
    if "x" in panels[0].points and len(groups) > 1:
        labels = list(map(truncate_label, groups))
        figure.legend(grid[0].collections, labels, loc="outside upper left", ncols=4, markerscale=2)
    return figure


def _draw_scatter(axes: Axes, points: pd.DataFrame) -> None:
    for index, (_, members) in enumerate(points.sort_values("x").groupby("group", observed=False)):
        _draw_points(axes, members["x"], members["value"], index, len(points))
        if "fitted" in members:
            axes.plot(members["x"], members["fitted"], color=COLOURS[index % len(COLOURS)])


def _draw_boxes(axes: Axes, points: pd.DataFrame) -> None:
    groups = dict(iter(points.groupby("group", observed=False)["value"]))
    rng = np.random.default_rng(0)
    for index, values in enumerate(groups.values()):
        _draw_points(axes, index + rng.uniform(-0.2, 0.2, len(values)), values, index, len(points))
    positions = range(len(groups))
    axes.boxplot(
        list(groups.values()),
        positions=positions,
        widths=0.6,
        showfliers=False,
        showcaps=False,
        medianprops={"color": "black"},
    )
    labels = [truncate_label(str(name), 22) for name in groups]
    axes.set_xticks(positions, labels, fontsize=7)
    if len(labels) * max(map(len, labels)) > 30:
        for label in axes.get_xticklabels():
            label.set(rotation=35, horizontalalignment="right", rotation_mode="anchor")


def _draw_points(
    axes: Axes, x: pd.Series | np.ndarray, y: pd.Series, group_index: int, total_count: int
) -> None:
    colour, is_large = COLOURS[group_index % len(COLOURS)], total_count > MAX_VECTOR_POINTS
    size = 2 if is_large else 7
    axes.scatter(x, y, size, colour, alpha=0.5, linewidths=0, rasterized=is_large)
