"""Plots of feature importance, selection frequency and effect sizes."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from neurodx.reports.plotting import BLUE, COLOURS, GREY, ORANGE, WIDTH, as_svg, truncate_label

MAX_FEATURES = 20


@as_svg
def plot_selection(features: pd.DataFrame, direction: str, unit: str, selects: bool) -> Figure:
    """Plot the most important features and, if the method `selects`, their selection frequency.

    Bar length is the importance. Colour is the sign of the univariate association with `direction`.
    """
    top = features.loc[features["importance"].abs().nlargest(MAX_FEATURES).index]
    figure = Figure(figsize=(WIDTH, 0.9 + 0.16 * len(top)))
    weight_axes, *others = figure.subplots(1, 1 + selects, sharey=True, squeeze=False)[0]
    positions, weights = np.arange(len(top)), top["importance"].to_numpy()
    for sign, colour, prefix in ((1, ORANGE, "Higher"), (-1, BLUE, "Lower")):
        if (has_sign := sign * weights > 0).any():
            style = {"color": colour, "label": f"{prefix} {truncate_label(direction)}"}
            weight_axes.barh(
                positions[has_sign],
                abs(weights[has_sign]),
                0.7,
                **(style if direction else {"color": GREY}),
            )
    weight_axes.set_xlabel(f"Weight (SD of its contribution to {truncate_label(unit, 20)})")
    _label_rows(weight_axes, top["feature"])
    for axes in others:
        axes.barh(positions, top["frequency"], 0.7, color="#c3ccd5", label="True labels")
        # Permuted labels select arbitrary features, so frequencies are compared by rank.
        ranks = top["frequency"].rank(method="first", ascending=False).astype(int) - 1
        null_frequencies = features["shuffled_frequency"].sort_values(ascending=False).iloc[ranks]
        axes.plot(null_frequencies, positions, "o", ms=3, c="black", label="Shuffled labels")
        axes.axvline(0.8, color=GREY, linewidth=0.6, linestyle=":")
        axes.set(xlabel="Folds that selected it", xlim=(-0.015, 1.015))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.tick_params(left=False)
    if selects or (direction and weights.any()):
        figure.legend(loc="outside upper right", ncols=4, columnspacing=1.2, handlelength=1.2)
    return figure


@as_svg
def plot_forest(
    results: pd.DataFrame, title: str, effect: str, limits: tuple[float, float]
) -> Figure:
    """Draw a forest plot of `results`, spanning `limits`. Significant effects have filled marks."""
    contrasts = results.groupby("contrast", sort=False)
    features = results.groupby("feature")["effect_size"].mean().sort_values().index
    height = (
        0.7 + 0.16 * ((len(contrasts) + 1) // 3) + (0.08 + 0.06 * len(contrasts)) * len(features)
    )
    figure = Figure(figsize=(WIDTH, height))
    axes = figure.subplots()
    for index, (contrast, rows) in enumerate(contrasts):
        rows, colour = rows.set_index("feature").reindex(features), COLOURS[index % len(COLOURS)]
        y = np.arange(len(rows)) + 0.7 * ((index + 0.5) / len(contrasts) - 0.5)
        axes.hlines(
            y,
            rows["low"],
            rows["high"],
            colour,
            linewidth=0.9,
            label=truncate_label(str(contrast), 50),
        )
        axes.scatter(
            rows["effect_size"],
            y,
            12,
            np.where(rows["is_significant"].eq(True), colour, "white"),
            edgecolors=colour,
            linewidths=0.8,
            zorder=3,
        )
    axes.axvline(0, color="black", linewidth=0.6)
    if len(contrasts) > 1:
        figure.legend(loc="outside lower right", ncols=3)
    else:
        effect += f" for {truncate_label(str(contrast), 50)}"
    axes.set_xlabel(f"{effect}, with its 95% interval")
    axes.set_title(truncate_label(title, 70))
    axes.set_xlim(limits + np.ptp(limits) * np.array([-0.03, 0.03]))
    _label_rows(axes, results.groupby("feature")["description"].first()[features], max_length=60)
    return figure


def _label_rows(axes: Axes, names: pd.Series, max_length: int = 36) -> None:
    axes.set_yticks(
        range(len(names)), [truncate_label(name, max_length) for name in names], fontsize=7
    )
    axes.set_ylim(len(names) - 0.4, -0.6)
