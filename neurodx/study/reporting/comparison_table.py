"""The results of `compare` in plain words, with their units."""

import numpy as np
import pandas as pd
lazy from scipy.special import stdtrit

from neurodx.features import Measure
from neurodx.study.data.categories import get_age_unit_years
from neurodx.study.data.columns import get_role
from neurodx.study.reporting.feature_names import format_estimate, format_unit
from neurodx.study.statistics.contrasts import Contrast
from neurodx.study.statistics.differences import Differences

MAX_DISPLAYED_ROWS, MIN_DISPLAYED_ROWS = 500, 10


def get_effect_name(contrast: Contrast) -> str:
    if contrast.is_joint:
        return "Partial R²"
    return "Partial correlation" if contrast.has_correlation else "Cohen's d"


def build_result_table(differences: Differences, rows: pd.DataFrame) -> pd.DataFrame:
    """Format the findings among one term's `rows`, or at least MIN_DISPLAYED_ROWS of them, by p."""
    count = np.clip(rows["is_significant"].sum(), MIN_DISPLAYED_ROWS, MAX_DISPLAYED_ROWS)
    contrasts, records = differences.contrasts, []
    for row in rows.sort_values("p", kind="stable").head(count).itertuples():
        contrast = contrasts[row.contrast]
        finding = describe_finding(contrast, row.measure, row.estimate, differences.is_longitudinal)
        record = {
            "Feature": row.description,
            "Column": row.feature,
            "Finding": finding + " (not significant)" * (not row.is_significant),
        }
        if contrast.is_joint:
            record["F (df)"] = f"{row.f:.1f} ({row.numerator_df:.0f}, {row.df:.3g})"
            record[get_effect_name(contrast)] = f"{row.partial_r2:.2f}"
        else:
            margin = stdtrit(row.df, 0.975) * abs(row.estimate / row.t) if row.t else np.nan
            limits = (row.estimate, row.estimate - margin, row.estimate + margin)
            record["Estimate"] = "{} ({} to {})".format(*(format_estimate(x, 3) for x in limits))
            record["Unit"] = describe_unit(differences, row.measure, contrast.slopes)
            size = f"{row.effect_size:.2f} ({row.low:.2f} to {row.high:.2f})"
            record[get_effect_name(contrast)] = size
        probabilities = {"p": format_probability(row.p), "q": format_probability(row.q)}
        records.append(record | {"n": f"{row.n:,}"} | probabilities)
    table = pd.DataFrame(records).set_index("Feature")
    return table.loc[:, table.ne("").any()]


def describe_finding(
    contrast: Contrast, measure: Measure, estimate: float, is_longitudinal: bool
) -> str:
    """Return, for example, "smaller with age" or "slope on age is lower in PD than in control"."""
    if contrast.is_joint and contrast.moderators:
        return (
            f"effect of {contrast.target_contrast} varies with {' and '.join(contrast.moderators)}"
        )
    if contrast.is_joint:
        return f"varies with {contrast.target_contrast}"
    sign = int(estimate > 0)
    subjects = [f"slope on {name}" for name in contrast.slopes]
    subjects += [f"{first} - {second}" for first, second in contrast.differences]
    conditions = [f"with {'' if get_role(n) == 'age' else 'higher '}{n}" for n in contrast.slopes]
    conditions += [f"in {first} than in {second}" for first, second in contrast.differences]
    if not conditions:
        return ("decreases", "increases")[sign] + " over time"
    if len(conditions) > 2:
        return f"{('negative', 'positive')[sign]} interaction: {contrast.name}"
    adjectives = ("lower", "higher")
    if contrast.moderators or is_longitudinal:
        subject = subjects[0] if contrast.moderators else ""
        subject = ": ".join(filter(None, ["annual change" * is_longitudinal, subject]))
        return f"{subject} is {adjectives[sign]} {conditions[-1]}"
    if measure.scales_with_tiv:
        adjectives = ("smaller", "larger")
    elif measure.kind == "thickness" and not measure.is_asymmetry:
        adjectives = ("thinner", "thicker")
    return f"{adjectives[sign]} {conditions[0]}"


def describe_unit(differences: Differences, measure: Measure, slopes: tuple[str, ...] = ()) -> str:
    """Return the unit of a feature, or of its slope on each of `slopes`, as far as it is known."""
    rows, parts = differences.participants, [format_unit(measure)]
    # Age is converted to years as a covariate, but not as the target.
    is_in_months = not rows.target.class_names and get_role(rows.target.title) == "age"
    is_in_months = is_in_months and get_age_unit_years(pd.Series(rows.y)) != 1
    if differences.is_longitudinal:
        parts.append("a year" if any(parts) else "per year")
    for name in slopes:
        if get_role(name) != "age" or is_in_months:
            parts.append(f"per unit of {name}")
        else:
            parts.append("a year" if parts[0] and len(parts) == 1 else "per year of age")
    return " ".join(filter(None, parts))


def format_probability(p: float) -> str:
    """Keep the magnitude of a small `p`, by which a table is sorted."""
    return f"{p:.3f}" if p >= 0.001 else f"{p:.0e}"
