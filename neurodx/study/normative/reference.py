"""A normative model, and its fit to a cohort of controls."""

import hashlib
from dataclasses import dataclass, replace
from importlib.metadata import version

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurodx.errors import InputError
from neurodx.features import Measure
from neurodx.formatting import format_count, format_list
from neurodx.study.covariates.terms import has_numeric_levels
from neurodx.study.data.cohort import (
    Cohort,
    Covariates,
    Modality,
    get_column_modalities,
    to_covariate_array,
)
from neurodx.study.data.columns import (
    ACQUISITION_COVARIATES,
    CONTINUOUS_COVARIATES,
    TIV_COLUMN,
    find_batch_covariate,
)
from neurodx.study.data.hemispheres import compute_asymmetry_percent, find_bilateral_pairs
from neurodx.study.fit.design import StudyDesign
from neurodx.study.model.out_of_distribution import CovariateRange, fit_covariate_range
from neurodx.study.normative.centile_model import CentileModel, fit_centile_model
from neurodx.study.normative.cross_validation import (
    FOLD_COUNT,
    assign_folds,
    fit_folds,
    predict_by_fold,
)
from neurodx.study.settings import CohortSettings
from neurodx.study.tables.linkage.ids import get_participant_key
from neurodx.study.tables.model_inputs import InputSchema

MIN_CONTROL_COUNT = 30
# A continuous distribution cannot describe a feature with more of its values equal.
MAX_TIED_FRACTION = 1 / 3
# A value is extreme outside the central 95% of the reference.
EXTREME_Z, EXTREME_FRACTION = 1.959964, 0.05
# The hash of fewer values could be inverted by exhaustive search.
MIN_HASHED_FEATURE_COUNT = 8


@dataclass(frozen=True)
class Folds:
    """The models that score the reference's own controls. They are private to its owner."""

    checksum: str
    models: tuple[CentileModel, ...]
    participant_folds: dict[str, int]
    # The fold of each of the model's `row_hashes`.
    hash_folds: NDArray[np.intp]

    def validate_shapes(self) -> None:
        for model in self.models:
            model.validate_shapes()


@dataclass(frozen=True, repr=False)
class NormativeModel:
    """The distribution of each feature in controls, as `fit_normative` returns it.

    Its responses are the features of `columns`, followed by the asymmetry indices of `pairs`.
    """

    modalities: tuple[Modality, ...]
    control_count: int
    version: str
    # Out of fold, 95% of the controls have at most this many extreme features.
    extreme_count_limit: int
    centiles: CentileModel
    covariate_range: CovariateRange
    # Indices into the features, and M x 2 indices into `columns`.
    columns: NDArray[np.intp]
    pairs: NDArray[np.intp]
    # For each response.
    uses_tiv: NDArray[np.bool_]
    # One-way hashes of the controls' rows, sorted, by which they are recognised.
    row_hashes: NDArray[np.int64]
    folds: Folds | None = None

    def __repr__(self) -> str:
        ages = "{:g} to {:g}".format(*self.age_range)
        features = format_count(len(self.columns), "feature")
        return f"<NormativeModel: {features} in {self.control_count:,} controls aged {ages}>"

    @property
    def age_range(self) -> tuple[float, float]:
        assert self.covariate_range.ages is not None
        return self.covariate_range.ages

    @property
    def feature_names(self) -> list[str]:
        return [name for modality in self.modalities for name in modality.features]

    @property
    def measures(self) -> list[Measure]:
        return [measure for modality in self.modalities for measure in modality.measures]

    @property
    def checksum(self) -> str:
        return hashlib.sha256(self.centiles.location.coefficients.tobytes()).hexdigest()[:12]

    @property
    def input_schema(self) -> InputSchema:
        terms = {term.covariate: term for term in self.centiles.encoder.terms}
        names = (*terms, *ACQUISITION_COVARIATES)
        return InputSchema(
            modalities=self.modalities,
            settings=CohortSettings(),
            named_columns={},
            covariates={name: name not in CONTINUOUS_COVARIATES for name in names},
            required_covariates=list(terms),
            decodes_sex=not has_numeric_levels(terms.get("sex")),
            checks_tiv=True,
        )

    def validate_shapes(self) -> None:
        self.centiles.validate_shapes()
        responses = build_responses(np.ones((1, len(self.measures))), self.columns, self.pairs)
        if not responses.shape[1] == len(self.uses_tiv) == self.centiles.shape.shape[1]:
            raise ValueError("its arrays do not match its features")


@dataclass(frozen=True)
class ReferenceFit:
    """A model, with the controls that it was fitted to."""

    model: NormativeModel
    # Indices into the cohort.
    rows: NDArray[np.intp]
    covariates: Covariates
    # Of the model's `columns`.
    out_of_fold_z: NDArray
    # Why each feature is not modelled, or "".
    column_reasons: NDArray[np.str_]


def build_responses(x: NDArray, columns: NDArray[np.intp], pairs: NDArray[np.intp]) -> NDArray:
    return np.hstack([x[:, columns], compute_asymmetry_percent(x[:, columns], pairs)])


def compute_row_hashes(x: NDArray, modalities: tuple[Modality, ...]) -> NDArray[np.int64]:
    """Return the N x modalities hashes of the rows of `x`, or 0 where too few values are known."""
    hashes = np.zeros((len(x), len(modalities)), np.int64)
    for index in range(len(modalities)):
        block = x[:, get_column_modalities(modalities) == index].astype("<f4")
        for row, values in enumerate(block):
            if np.count_nonzero(known := values[~np.isnan(values)]) >= MIN_HASHED_FEATURE_COUNT:
                digest = hashlib.sha256(known[known != 0].tobytes()).digest()
                hashes[row, index] = int.from_bytes(digest[:7])
    return hashes


def check_reference(cohort: Cohort) -> None:
    """Raise InputError if the cohort has too few independent controls, or no usable ages."""
    count = len(np.unique(cohort.participant))
    if count < MIN_CONTROL_COUNT:
        raise InputError(
            f"The reference has {format_count(count, 'usable control')}, and a normative model "
            f"needs at least {MIN_CONTROL_COUNT}. Add controls, or check --labels and --where."
        )
    if "age" not in cohort.default_covariates or cohort.covariates["age"].dtype.kind != "f":
        raise InputError(
            "A normative model needs the controls' ages, as numbers that vary. Add a column `age` "
            "to a table, or give a sheet with --labels."
        )


def fit_reference(design: StudyDesign) -> ReferenceFit:
    """Fit the model to each participant's first row, and again without each fold."""
    cohort = design.cohort
    rows = cohort.find_first_rows(~design.is_gross_outlier)
    x = design.dataset.x[rows]
    covariates = {
        name: to_covariate_array(column)[rows] for name, column in cohort.covariates.items()
    }
    covariate_range = fit_covariate_range(covariates, np.ones(len(rows)), max_age_step=1)
    names = ["age", find_batch_covariate(design.adjusted_for)]
    names += [name for name in ("sex", TIV_COLUMN) if name in design.adjusted_for]
    # The sex of a single-sex reference is recorded, so that the other is not scored.
    names += ["sex"] * (len(set(covariates.get("sex", ())) - {""}) == 1)
    covariates = {name: covariates[name] for name in names if name}

    reasons = np.where(design.usable, _find_unmodelled_reasons(x), "constant or nearly empty")
    if not len(columns := np.flatnonzero(reasons == "")):
        raise InputError(f"No feature can be modelled: {format_list(np.unique(reasons))}.")
    for reason in np.unique(reasons[design.usable & (reasons != "")]):
        unmodelled = cohort.features.columns[reasons == reason]
        design.add_warning(f"Not modelled, being {reason}: {format_list(unmodelled)}.")
    pairs = find_bilateral_pairs(cohort.features.columns[columns])
    pairs = pairs[~(x[:, columns][:, pairs] < 0).any(axis=(0, 2))]
    pairs = pairs[_find_unmodelled_reasons(compute_asymmetry_percent(x[:, columns], pairs)) == ""]
    responses = build_responses(x, columns, pairs)
    uses_tiv = design.dataset.columns.scales_with_tiv[columns] & (TIV_COLUMN in covariates)
    uses_tiv = np.pad(uses_tiv, (0, len(pairs)))

    fold = assign_folds(covariates, design.dataset.cluster[rows])
    if fold.max() + 1 < FOLD_COUNT:
        raise InputError(f"The controls are of fewer than {FOLD_COUNT} unrelated families.")
    fold_models = fit_folds(responses, covariates, uses_tiv, fold)
    z = np.empty((len(rows), len(columns)))
    for test_rows, distribution in predict_by_fold(fold_models, covariates, fold):
        z[test_rows] = distribution.compute_z(responses[test_rows])[:, : len(columns)]
    hashes = compute_row_hashes(design.dataset.x, cohort.modalities)
    row_fold = pd.Series(fold, cohort.participant[rows]).reindex(cohort.participant).to_numpy()
    is_hashed = (hashes > 0) & ~np.isnan(row_fold)[:, None]
    row_hashes, first = np.unique(hashes[is_hashed], return_index=True)
    extreme_counts = (np.abs(z) > EXTREME_Z).sum(axis=1)
    model = NormativeModel(
        modalities=cohort.modalities,
        control_count=len(rows),
        version=version("neurodx"),
        extreme_count_limit=int(np.quantile(extreme_counts, 0.95, method="higher")),
        centiles=fit_centile_model(responses, covariates, uses_tiv).drop_small_sites(covariates),
        covariate_range=covariate_range,
        columns=columns,
        pairs=pairs,
        uses_tiv=uses_tiv,
        row_hashes=row_hashes,
    )
    keys = cohort.ids["participant_id"].map(get_participant_key)
    participant_folds = pd.Series(row_fold, keys).dropna().astype(int).sort_index().to_dict()
    hash_folds = row_fold[np.nonzero(is_hashed)[0][first]].astype(np.intp)
    folds = Folds(model.checksum, fold_models, participant_folds, hash_folds)
    return ReferenceFit(replace(model, folds=folds), rows, covariates, z, reasons)


def _find_unmodelled_reasons(x: NDArray) -> NDArray[np.str_]:
    """Return why each column of `x` cannot be modelled, or ""."""
    counts = (~np.isnan(x)).sum(axis=0)
    tie_counts = [np.unique(c[~np.isnan(c)], return_counts=True)[1].max(initial=0) for c in x.T]
    return np.select(
        [counts < MIN_CONTROL_COUNT, np.array(tie_counts) > MAX_TIED_FRACTION * counts],
        [f"known in fewer than {MIN_CONTROL_COUNT} controls", "equal in over a third of controls"],
        "",
    )
