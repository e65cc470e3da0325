"""A trained model, and its predictions for a DataFrame."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurodx.errors import InputError
from neurodx.formatting import format_count, format_list
from neurodx.learn.rules import find_observed_modalities
from neurodx.study.covariates.terms import CovariateTerm, has_numeric_levels
from neurodx.study.data.categories import MAX_AGE_YEARS, convert_tiv_units, is_numeric_code
from neurodx.study.data.cohort import (
    Covariates,
    Modality,
    get_column_modalities,
    get_pattern_names,
    to_covariate_array,
)
from neurodx.study.data.columns import ACQUISITION_COVARIATES, TIV_COLUMN, get_role
from neurodx.study.data.hemispheres import HemisphereTransform
from neurodx.study.data.target import Target
from neurodx.study.model.harmonization import (
    DEMOGRAPHIC_COVARIATES,
    Controls,
    ReferenceDistribution,
)
from neurodx.study.model.out_of_distribution import CovariateRange, OutOfDistributionDetector
from neurodx.study.model.scoring import (
    Calibration,
    UncalibratedModel,
    build_prediction_table,
    compute_contributions,
    compute_z_scores,
)
from neurodx.study.settings import StudySettings
from neurodx.study.tables.affected_side import ASSIGNED_SIDE
from neurodx.study.tables.model_inputs import InputSchema, align_to_index


@dataclass(frozen=True)
class Predictions:
    """A model's output for N rows."""

    # `prediction` and its related columns, as `neurodx predict` writes them. This and
    # `contributions` have the index of the features.
    answers: pd.DataFrame
    # The names of the modalities used, joined by "+".
    modalities: tuple[str, ...]
    # N x features: each feature's contribution to the log-odds of the case class (of the predicted
    # class, if there are three or more), or to a continuous prediction. Predictors follow them.
    contributions: pd.DataFrame
    # Like `contributions`: each adjusted value, standardised by the training rows.
    z_scores: NDArray[np.float64]
    # N x S: the log-odds, or the continuous prediction, minus that of the training prior.
    calibrated: NDArray[np.float64]
    # N x S: the part of `calibrated` that adjusts the score for the covariates.
    score_adjustment: NDArray[np.float64]
    # The root mean square of the row's robust z-scores, in the modality where it is largest.
    distance: NDArray[np.float64]
    # Whether the distance exceeds its threshold, a value is out of range, or the site, protocol or
    # age is outside the training set's.
    outside: NDArray[np.bool_]
    # Each row's warnings, such as an unknown site, joined by "; ".
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return (
            f"<Predictions: {format_count(len(self.answers), 'row')}, {self.outside.sum():,} "
            f"outside training; answers has {format_list(self.answers.columns)}>"
        )

    @property
    def prediction(self) -> NDArray:
        return self.answers["prediction"].to_numpy()

    @property
    def probability(self) -> NDArray[np.float64]:
        """The probability of a case, or N x classes for three or more. NaN without a prediction."""
        columns = self.answers.filter(regex="^probability").to_numpy(dtype=float)
        return columns[:, 0] if columns.shape[1] == 1 else columns

    @property
    def is_case(self) -> NDArray[np.bool_]:
        """For two classes, whether the probability is at or above the threshold."""
        return self.probability >= self.answers["threshold"].to_numpy()


@dataclass(frozen=True)
class Model:
    """A calibrated classifier or regressor. It holds no participant's id or row."""

    method: str
    target: Target
    # The participant count of each class, by first row, or the total for a continuous target.
    group_sizes: tuple[int, ...] = field(metadata={"key": "people"})
    modalities: tuple[Modality, ...]
    settings: StudySettings
    # The values that inner cross-validation chose, by setting ("jfss.fraction").
    tuned: dict[str, float]
    # From the inner folds, and so slightly optimistic: tuning and calibration used the same folds.
    training_metrics: dict[str, float]
    notes: tuple[str, ...]
    # The release of neurodx that trained it.
    version: str
    uncalibrated: UncalibratedModel = field(metadata={"key": "scorer"})
    calibration: Calibration
    ood_detector: OutOfDistributionDetector = field(metadata={"key": "usual_range"})
    feature_importance: NDArray
    # None in a model of format 1.
    reference: ReferenceDistribution | None
    # None in a model of format 1 or 2.
    covariate_range: CovariateRange | None
    # By the name of a covariate or the target, the column that was named for it.
    named_columns: dict[str, str]
    # Whether an impossible tiv, and an out-of-range feature value, count as missing. A model of
    # format 1 was trained without either rule.
    checks_tiv: bool = True
    imputes_out_of_range: bool = True
    # What derives the features of `modalities` from left and right columns, if anything.
    hemispheres: HemisphereTransform | None = None

    def __repr__(self) -> str:
        tables = format_list(repr(modality.name) for modality in self.modalities)
        return (
            f"<Model {self.method}: {self.target.title}, {sum(self.group_sizes):,} participants, "
            f"{len(self.features):,} features from {tables}, "
            + f"with {format_list(self.predictors)}, " * bool(self.predictors)
            + f"adjusted for {format_list(self.covariates) or 'nothing'}>"
        )

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, the controls first. Empty for a continuous target."""
        return self.target.class_names

    @property
    def threshold(self) -> float:
        """For two classes, the minimum probability at which a case is predicted."""
        return float(self.calibration.prior[-1])

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(name for modality in self.modalities for name in modality.features)

    @property
    def effects(self) -> dict[str, CovariateTerm]:
        return {effect.covariate: effect for effect in self.uncalibrated.adjustment.effects}

    @property
    def covariates(self) -> tuple[str, ...]:
        """The covariates that the features are adjusted for, which `predict` requires."""
        return tuple(self.effects)

    @property
    def predictors(self) -> tuple[str, ...]:
        """The clinical columns that are used beside the features, which `predict` requires."""
        return tuple(term.covariate for term in self.calibration.predictors)

    @property
    def required_terms(self) -> dict[str, CovariateTerm]:
        return self.effects | dict(zip(self.predictors, self.calibration.predictors, strict=True))

    @property
    def importance(self) -> pd.Series:
        """The standard deviation of each feature's contribution over the training rows.

        Returns
        -------
        Series
            Indexed by feature, in log-odds or in the unit of a continuous target. The sign is that
            of the adjusted feature's covariance with the target. With three or more classes it is
            never negative.
        """
        return pd.Series(self.feature_importance, index=list(self.features), name="importance")

    @property
    def input_schema(self) -> InputSchema:
        acquisition = self.covariate_range.acquisition if self.covariate_range else ()
        demographics = self.reference.demographics if self.reference else ()
        terms = [*acquisition, *demographics, *self.required_terms.values()]
        is_categorical = {name: name != "age" for name in DEMOGRAPHIC_COVARIATES}
        return InputSchema(
            modalities=self.hemispheres.sources if self.hemispheres else self.modalities,
            settings=self.settings.cohort,
            named_columns=self.named_columns,
            covariates=is_categorical | {term.covariate: term.levels is not None for term in terms},
            required_covariates=tuple(self.required_terms),
            decodes_sex=not has_numeric_levels(self.required_terms.get("sex")),
            checks_tiv=self.checks_tiv,
            predictors=self.predictors,
            hemispheres=self.hemispheres,
        )

    def predict(
        self,
        features: pd.DataFrame,
        covariates: pd.DataFrame | None = None,
        *,
        y: pd.Series | NDArray | None = None,
    ) -> Predictions:
        """Score each row independently. Columns are resolved as by `neurodx.predict`.

        Parameters
        ----------
        features : DataFrame of shape (row_count, column_count)
            Columns are matched by name, and others are ignored. A row lacks a modality if that
            modality's columns are absent, or over half of them are missing in the row.
        covariates : DataFrame, optional
            Aligned with `features` by index. A covariate or predictor that it lacks is taken from
            `features`.
        y : Series or array of shape (row_count,), optional
            The true ages, from which a model of age computes `gap`. A Series is aligned by index.

        Returns
        -------
        Predictions
            Its `answers` and `contributions` have the index of `features`.

        Raises
        ------
        InputError
            If a feature, a predictor or a covariate of the adjustment is absent or unreadable, or
            if the indexes cannot be aligned.
        """
        if isinstance(y, pd.Series):
            y = align_to_index(y, features.index, "y").to_numpy(dtype=float)
        return self.predict_resolved(*self.input_schema.read_frames(features, covariates), y)

    def predict_resolved(
        self,
        features: pd.DataFrame,
        covariates: pd.DataFrame,
        y: NDArray | None = None,
        controls: Controls | None = None,
    ) -> Predictions:
        """Score `features` and `covariates` that have the model's names and one row order."""
        raw_values = self._get_feature_values(features)
        modality = get_column_modalities(self.modalities)
        is_out_of_range = self.ood_detector.find_out_of_range(raw_values)
        x, notes = self._mask_invalid_values(raw_values, is_out_of_range)
        observed = find_observed_modalities(x, modality, len(self.modalities))
        values, covariate_notes = self._get_covariate_values(covariates, observed[:, modality])
        if y is not None and self.target.title == "age":
            values["age"] = np.asarray(y, dtype=float)
        adjusted = self.uncalibrated.adjustment.transform(x, values)
        if controls is not None and self.reference is not None:
            design = self.target.build_design(np.zeros(len(x)) if y is None or self.classes else y)
            adjusted = self.reference.harmonize_sites(
                adjusted, design, values, controls, self.ood_detector.modality
            )
        scores, contributions, calibrated = compute_contributions(
            self.target, self.uncalibrated, self.calibration, adjusted, observed, values
        )
        predictions = build_prediction_table(
            self.target, self.calibration, scores, observed, values, y
        )
        distances = self.ood_detector.compute_log_distances(x, values)
        is_ood = np.any(distances > self.ood_detector.limits, axis=1) | is_out_of_range.any(axis=1)
        range_notes = self.covariate_range.describe_outside(values) if self.covariate_range else {}
        for name, reasons in (*covariate_notes.items(), *range_notes.items()):
            if controls is not None and get_role(name) in ACQUISITION_COVARIATES:
                reasons[controls.site != ""] = ""
        for name, reasons in range_notes.items():
            is_ood |= reasons != ""
            covariate_notes[name] = np.where(reasons != "", reasons, covariate_notes.get(name, ""))
        if "gap" in predictions and "age" in range_notes:
            # The gap would be measured from an extrapolated trend.
            predictions.loc[range_notes["age"] != "", "gap"] = np.nan
        notes += covariate_notes.values()
        if ASSIGNED_SIDE in covariates:
            note = "no affected side, so one was assigned at random"
            notes.append(np.where(covariates[ASSIGNED_SIDE], note, ""))
        return Predictions(
            answers=predictions.set_axis(features.index),
            modalities=tuple(get_pattern_names(observed, self.modalities).tolist()),
            contributions=pd.DataFrame(
                contributions, features.index, [*self.features, *self.predictors]
            ),
            z_scores=compute_z_scores(self.uncalibrated, self.calibration, adjusted, values),
            calibrated=calibrated,
            score_adjustment=self.calibration.compute_score_adjustment(observed, values),
            distance=np.exp(distances.max(axis=1)),
            outside=is_ood,
            notes=tuple("; ".join(filter(None, row)) for row in zip(*notes, strict=True)),
        )

    def _get_feature_values(self, features: pd.DataFrame) -> NDArray:
        absent = [[n for n in item.features if n not in features] for item in self.modalities]
        for modality, names in zip(self.modalities, absent, strict=True):
            if names and (len(names) < len(modality.features) or all(absent)):
                raise InputError(
                    f"The table lacks {len(names)} of the {len(modality.features)} columns of "
                    f"{modality.name}, such as {', '.join(names[:5])}. Give the columns that the "
                    "model was trained on."
                )
        return features.reindex(columns=list(self.features)).to_numpy(dtype=float, na_value=np.nan)

    def _mask_invalid_values(
        self, raw_values: NDArray, is_out_of_range: NDArray
    ) -> tuple[NDArray, list[NDArray]]:
        """Set out-of-range values and mostly missing modalities to NaN. Return the notes too."""
        x, names, notes = raw_values.copy(), np.array(self.features), []
        for index, modality in enumerate(self.modalities):
            used = self.ood_detector.modality == index
            feature_count, missing_count = used.sum(), np.isnan(raw_values[:, used]).sum(axis=1)
            is_invalid = is_out_of_range & used
            # If most values are out of range, the row is in other units and is only flagged.
            is_invalid &= (2 * is_invalid.sum(axis=1) < feature_count - missing_count)[:, None]
            x[is_invalid & self.imputes_out_of_range] = np.nan
            is_partial = (missing_count > 0) & (missing_count < feature_count)
            is_mostly_missing = is_partial & (2 * missing_count > feature_count)
            x[np.ix_(is_mostly_missing, get_column_modalities(self.modalities) == index)] = np.nan
            messages = np.full((2, len(x)), "", dtype=object)
            for row in np.flatnonzero(is_partial):
                outcome = "too many to use it" if is_mostly_missing[row] else "and were imputed"
                fraction = f"{missing_count[row]} of {feature_count}"
                messages[0, row] = f"{fraction} features in '{modality.name}' are blank, {outcome}"
            for row in np.flatnonzero(is_invalid.any(axis=1)):
                outcome = ", so imputed" if self.imputes_out_of_range else ""
                columns = format_list(names[is_invalid[row]], 3)
                messages[1, row] = f"far from training's values (other units?){outcome}: {columns}"
            notes += list(messages)
        return x, [*notes, np.where(np.isnan(raw_values).all(axis=1), "no feature has a value", "")]

    def _get_covariate_values(
        self, covariates: pd.DataFrame, present: NDArray
    ) -> tuple[Covariates, dict[str, NDArray]]:
        """Return the covariates as arrays, and why rows are unadjusted. `present` is N x d."""
        types = self.input_schema.covariates
        columns = covariates.reindex(columns=list(types))
        values, notes = {name: to_covariate_array(columns[name], types[name]) for name in types}, {}
        if absent := [name for name in self.predictors if name not in covariates]:
            raise InputError(
                f"The model was trained with --predictors, and no table or sheet has "
                f"{format_list(absent, len(absent))}. Add each to the table, or give a sheet that "
                "has it with --labels."
            )
        for name, term in self.required_terms.items():
            if name == "sex" and term.levels is not None:
                _check_sex_coding(columns[name].dropna(), term.levels)
            elif name == TIV_COLUMN and term.levels is None:
                values[name] = convert_tiv_units(values[name], term.center)
            elif get_role(name) == "age" and term.center > MAX_AGE_YEARS:
                values[name] = 12 * values[name]  # Formats 1 and 2 kept ages in months.
            if name in self.predictors:
                notes[name] = term.describe_imputed(values[name])
                continue
            is_affected = present[:, term.coefficients.any(axis=0)].any(axis=1)
            if name not in covariates and is_affected.any():
                raise InputError(
                    f"The model adjusts for {name}, and no column has that name. "
                    "Add it to the table, or give a sheet that has it."
                )
            notes[name] = np.where(is_affected, term.describe_unadjusted(values[name]), "")
        return values, notes


def _check_sex_coding(sexes: pd.Series, levels: tuple[str, ...]) -> None:
    if len(sexes) and is_numeric_code(sexes).all() != is_numeric_code(pd.Series(levels)).any():
        raise InputError(
            f"The model knows sex as {format_list(map(str.upper, levels))}, and here it is "
            f"{format_list(sexes.unique())}. Write it as in training."
        )
