"""The figures and the HTML page that `evaluate` writes."""

import pandas as pd

from neurodx.formatting import format_list
from neurodx.reports.citations import Bibliography
from neurodx.reports.page import render_page
from neurodx.study.data.cohort import Cohort
from neurodx.study.data.target import Target
from neurodx.study.fit.design import StudyDesign
from neurodx.study.reporting.evaluation_prose import (
    describe_each_method,
    describe_methods,
    format_conclusion,
    get_fold_priors,
    group_transfer_comparisons,
)
from neurodx.study.reporting.inclusion import describe_adjustment
from neurodx.study.reporting.model_prose import describe_threshold
from neurodx.study.reporting.performance import (
    build_calibration_table,
    build_score_table,
    draw_decision_curves,
    draw_performance_figure,
    format_p_value,
    get_metric_name,
)
from neurodx.study.reporting.summary import (
    build_demographics_table,
    count_classes_by_site,
    describe_study,
)
from neurodx.study.tables.assembly import Study
from neurodx.study.validation.results import Evaluation, MethodResult, ModalityResults
from neurodx.study.validation.scores import Scores
lazy from neurodx.reports import brain_map, comparison_figures, feature_figures, score_figures

FIGURE_NAMES = (
    *("performance", "decision-curves", "permutations", "grid", "curves"),
    *("selection", "brain-weights", "brain-selection"),
)
BASELINE_NAMES = {
    "majority": "Always the largest class",
    "mean": "Always the mean",
    "covariates": "Covariates alone",
    "predictors": "Predictors alone",
}
MAX_ROC_CURVES = 4
MAX_LISTED_METHODS = 8
MAX_DROPPED_ROWS = 15


def draw_evaluation_figures(cohort: Cohort, evaluation: Evaluation) -> dict[str, str | None]:
    """Return each of FIGURE_NAMES as SVG, or None if it does not apply to `evaluation`."""
    target, main = cohort.target, next(iter(evaluation.methods.values()))
    plotted_methods = list(evaluation.methods.items())[:MAX_ROC_CURVES]
    plotted_scores = {name: item.scores for name, item in plotted_methods}
    plotted_scores |= dict(
        list(_get_single_table_scores(evaluation).items())[: MAX_ROC_CURVES - len(plotted_scores)]
    )
    kind = "predictors" if cohort.predictors else "covariates"
    baseline = {f"{kind} alone": item for key, item in evaluation.baselines.items() if key == kind}
    features, has_selection = main.selection, _is_selection_informative(main)
    svgs: dict[str, str | None] = dict.fromkeys(FIGURE_NAMES)
    svgs["performance"] = draw_performance_figure(target, plotted_scores | baseline)
    first = {plotted_methods[0][0]: main.scores}
    svgs["decision-curves"] = draw_decision_curves(target, first | baseline)
    svgs["selection"] = feature_figures.plot_selection(
        features, target.direction, target.unit, has_selection
    )
    if test := main.permutation:
        svgs["permutations"] = score_figures.plot_permutations(
            test.shuffled, test.observed, get_metric_name(target.primary_metric)
        )
    if evaluation.grid is not None and "accuracy" in evaluation.grid:
        svgs["grid"] = comparison_figures.plot_method_grid(evaluation.grid)
    if evaluation.curves is not None:
        svgs["curves"] = comparison_figures.plot_setting_curves(
            evaluation.curves, evaluation.comparison_metric
        )
    weights = zip(cohort.measures, features["importance"], strict=True)
    if target.direction:
        label = f"Weight; positive if higher {target.direction}"
        limit = features["importance"].abs().max()
        svgs["brain-weights"] = brain_map.plot_brain_map(weights, label, signed_limit=limit or 1)
    else:
        svgs["brain-weights"] = brain_map.plot_brain_map(weights, "Weight")
    if has_selection:
        frequencies = zip(cohort.measures, features["frequency"], strict=True)
        svgs["brain-selection"] = brain_map.plot_brain_map(
            frequencies, "Folds that selected it", are_proportions=True
        )
    return svgs


def render_evaluation_page(
    study: Study, plan: StudyDesign, evaluation: Evaluation, figures: dict[str, str | None]
) -> str:
    cohort = study.cohort
    name, main = next(iter(evaluation.methods.items()))
    scores = {method: result.scores for method, result in evaluation.methods.items()}
    baselines = {BASELINE_NAMES[kind]: item for kind, item in evaluation.baselines.items()}
    baselines = _get_single_table_scores(evaluation) | baselines
    # A long table of methods goes after the figures.
    exceeds_limit = len(scores) > MAX_LISTED_METHODS
    bibliography = Bibliography()
    return render_page(
        "evaluation.html",
        target=cohort.target,
        method=name,
        predictors=format_list(cohort.predictors, len(cohort.predictors)),
        conclusion=format_conclusion(cohort, evaluation),
        notes=evaluation.notes,
        figures=figures,
        scores=build_score_table(({name: main.scores} if exceeds_limit else scores) | baselines),
        all_scores=build_score_table(scores) if exceeds_limit else None,
        subgroups={
            covariate: build_score_table(groups).drop(
                columns=["False-positive rate", "Brier score"], errors="ignore"
            )
            for covariate, groups in evaluation.subgroups.items()
        },
        permutation=main.permutation,
        alpha=evaluation.settings.comparison_alpha,
        comparison_metric=get_metric_name(evaluation.comparison_metric).lower(),
        transfers=group_transfer_comparisons(evaluation),
        comparisons=_build_comparison_table(evaluation),
        modalities=evaluation.modalities
        and _build_modality_tables(cohort.target, evaluation.modalities),
        summary=[*describe_study(study), describe_adjustment(plan)],
        demographics=build_demographics_table(cohort),
        sites=count_classes_by_site(cohort),
        selects=_is_selection_informative(main),
        dropped=_summarize_dropped_rows(cohort, main),
        threshold=describe_threshold(cohort.target, get_fold_priors(evaluation)),
        calibration=build_calibration_table(cohort.target, main.scores),
        methods=describe_methods(study, plan, evaluation, bibliography),
        descriptions=describe_each_method(evaluation, bibliography),
        bibliography=bibliography,
    )


def _get_single_table_scores(evaluation: Evaluation) -> dict[str, Scores]:
    """Return the first method's scores on each table alone, unless predictors are the baseline."""
    if evaluation.modalities is None or "predictors" in evaluation.baselines:
        return {}
    # Spaces let a long name wrap in a table.
    results = evaluation.modalities.alone.items()
    return {f"{name.replace('_', ' ')} alone": item.scores for name, item in results}


def _is_selection_informative(result: MethodResult) -> bool:
    """Return False if some feature is selected in every fold even with permuted labels."""
    return bool(result.selection["shuffled_frequency"].max() < 1)


def _build_comparison_table(evaluation: Evaluation) -> pd.DataFrame:
    target = evaluation.target
    primary, secondary = map(get_metric_name, (target.primary_metric, evaluation.comparison_metric))
    records = {
        f"{item.reference} minus {item.method}": {
            f"Difference: {primary}": f"{item.difference:+.3f}",
            f"Difference: {secondary}": f"{item.comparison_metric_difference:+.3f}",
            "p, 5x2cv": format_p_value(item.p_5x2cv),
            "p, corrected t-test": format_p_value(item.p_corrected_t),
        }
        for item in evaluation.comparisons
    }
    return pd.DataFrame.from_dict(records, orient="index")


def _build_modality_tables(target: Target, results: ModalityResults) -> dict[str, pd.DataFrame]:
    ablations = {
        f"Trained and tested on {name} alone": item for name, item in results.alone.items()
    }
    for name, item in results.tested_alone.items():
        ablations[f"Trained on all, tested on {name} alone"] = item
    if results.complete_cases:
        ablations["Complete cases only"] = results.complete_cases
    scores = {name: item.scores for name, item in ablations.items()}
    table = build_score_table(scores, metric_count=2)
    table[f"{get_metric_name(target.primary_metric)} with all tables"] = [
        f"{item.reference.metrics[target.primary_metric]:.2f}" for item in ablations.values()
    ]
    table["Gain with all tables"] = [f"{item.gain:+.3f}" for item in ablations.values()]
    return {"patterns": build_score_table(results.patterns, metric_count=5), "simpler": table}


def _summarize_dropped_rows(cohort: Cohort, result: MethodResult) -> dict[str, object] | None:
    """Summarise the rows that sample selection dropped in at least half of their training folds."""
    if result.dropped is None:
        return None
    frequent = result.dropped[result.dropped >= 0.5].sort_values(ascending=False, kind="stable")
    rows = frequent.index[:MAX_DROPPED_ROWS]
    table = cohort.ids.loc[rows].fillna("").set_index("participant_id")
    table["Diagnosis"] = cohort.target.decode_labels(cohort.y[rows])
    table["Folds that dropped it"] = [f"{rate:.0%}" for rate in frequent.loc[rows]]
    predictions = result.predictions.groupby("row")["prediction"].first()
    table["Predicted when tested"] = predictions.reindex(rows).to_numpy()
    return {"often": len(frequent), "ever": int((result.dropped > 0).sum()), "table": table}
