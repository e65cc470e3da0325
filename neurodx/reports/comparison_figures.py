"""Plots that compare methods, and the settings of one method."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from neurodx.reports.plotting import COLOURS, ORANGE, WIDTH, as_svg

_SHADES = LinearSegmentedColormap.from_list("shades", ["#eef4fa", "#5ba3d0"])
_CURVES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "roc_auc": "ROC AUC",
    "r2": "R²",
}


@as_svg
def plot_method_grid(methods: pd.DataFrame) -> Figure:
    """Plot a heatmap of selectors by classifiers. The first method, the reference, is framed."""
    rows, selectors = pd.factorize(methods["selector"])
    columns, classifiers = pd.factorize(methods["classifier"])
    values = np.full((len(selectors), len(classifiers)), np.nan)
    values[rows, columns] = methods["balanced_accuracy"]
    figure = Figure(figsize=(WIDTH, 0.6 + 0.38 * len(selectors)))
    axes = figure.subplots()
    # The colour scale spans at least 20 points, so that small differences are not exaggerated.
    maximum = max(np.nanmax(values), np.nanmin(values) + 0.2)
    axes.pcolormesh(values, cmap=_SHADES, vmax=maximum, edgecolor="white")
    for row, column, method in zip(rows, columns, methods.itertuples(), strict=True):
        text = f"{100 * method.balanced_accuracy:.1f}{method.mark}\n({100 * method.accuracy:.1f})"
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", size=7.5)
    axes.add_patch(Rectangle((0, 0), 1, 1, fill=False, color=ORANGE, lw=1.8, clip_on=False))
    axes.set_xticks(np.arange(len(classifiers)) + 0.5, classifiers)
    axes.set_yticks(np.arange(len(selectors)) + 0.5, selectors)
    axes.set(xlabel="Classifier", ylabel="Selector", ylim=(len(selectors), 0))
    axes.xaxis.set_label_position("top")
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    return figure


@as_svg
def plot_setting_curves(points: pd.DataFrame, metric: str) -> Figure:
    """Plot a panel for each setting: one method's metrics, or `metric` of several methods."""
    names = points["method"].unique()
    if len(names) == 1:
        series = {label: (names[0], key) for key, label in _CURVES.items() if key in points}
        y_label = names[0]
    else:
        series, y_label = {name: (name, metric) for name in names}, _CURVES.get(metric, "MAE")
    settings = points.groupby("setting", sort=False)
    columns = min(len(settings), 3)
    rows = -(-len(settings) // columns)
    figure = Figure(figsize=(WIDTH, 0.3 + 2.1 * rows))
    first, handles = None, {}
    for panel, (setting, curves) in enumerate(settings, start=1):
        axes = figure.add_subplot(rows, columns, panel, sharey=first, xlabel=setting)
        first = first or axes
        # The values are unevenly spaced and may include 0, so the x axis is ordinal.
        values = np.unique(curves["value"])
        styles = zip(series.items(), cycle(COLOURS), cycle(("o-", "s--", "^:", "D-.")))
        for (label, (name, key)), colour, style in styles:
            curve = curves[curves["method"] == name].sort_values("value")
            (handles[label],) = axes.plot(curve[key].to_numpy(), style, color=colour, markersize=3)
        axes.set_xticks(np.arange(len(values)), [f"{value:g}" for value in values], fontsize=7)
    figure.axes[0].set_ylabel(y_label)
    figure.legend(handles.values(), handles, loc="outside upper right", ncols=6)
    return figure
