"""Validation of a cohort against a study's settings, before anything is fitted."""

import logging
from dataclasses import dataclass, field

import numpy as np

from neurodx.errors import InputError
from neurodx.formatting import format_count, format_list
from neurodx.study.covariates.confounders import Confounding, check_confounders
from neurodx.study.covariates.formula import ModelFormula
from neurodx.study.covariates.terms import MAX_LEVEL_COUNT, MIN_LEVEL_SIZE, build_covariate_term
from neurodx.study.data.cohort import Cohort, to_covariate_array
from neurodx.study.data.columns import COVARIATES, TIV_COLUMN, get_covariate_name, get_role
from neurodx.study.data.dataset import Dataset
from neurodx.study.data.screening import detect_gross_outliers, find_usable_columns
from neurodx.study.settings import StudySettings
from neurodx.study.tables.predictor_columns import is_clinical_score
lazy from neurodx.study.fit.methods import Method

log = logging.getLogger("neurodx")
SMALL_GROUP_SIZE = 10
MIN_REGRESSION_SAMPLE_SIZE = 6
MAX_KERNEL_MATRIX_ROWS = 5000


@dataclass
class StudyDesign:
    """A cohort's dataset under a study's settings, with the resulting warnings."""

    cohort: Cohort
    settings: StudySettings
    # The minimum participant count of each class.
    min_class_size: int
    # True for `compare`, which adjusts for levels of any size, and adjusts plain numbers for tiv.
    is_comparison: bool = False
    # The model of `compare`, if it was given one. Its covariates are among `settings.adjust`.
    formula: ModelFormula | None = None
    # These are stored in the model file, so they must not contain participant ids.
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.dataset = self._build_dataset()
        # Screening of the whole cohort, for reporting. Each fold repeats it on its training rows.
        self.is_gross_outlier = detect_gross_outliers(self.dataset)
        self.usable = find_usable_columns(self.dataset.select_rows(~self.is_gross_outlier))
        if self.is_gross_outlier.any():
            participant_ids = format_list(self.cohort.ids["participant_id"][self.is_gross_outlier])
            log.warning(
                "Outlying in most features, as if in other units, so nothing is fitted on %s: %s.",
                *(format_count(int(self.is_gross_outlier.sum()), "row"), participant_ids),
            )
        if not self.usable.all():
            names = format_list(self.cohort.features.columns[~self.usable])
            self.add_warning(f"Constant or nearly empty, so left out: {names}.")
        self.confounding = self._check_confounders()
        if not self.is_comparison:
            self._warn_about_clinical_features()

    def add_warning(self, message: str) -> None:
        if message not in self.warnings:
            log.warning("%s", message)
            self.warnings.append(message)

    def resolve_covariate(self, requested: str, option: str) -> str:
        """Return the cohort's name for the covariate `requested`, matched case-insensitively."""
        known = {name.casefold(): name for name in self.cohort.covariates}
        name = get_covariate_name(requested, self.cohort.named_columns).casefold()
        if name not in known:
            raise InputError(
                f"{option} names '{requested}', which no table or sheet has. "
                f"The covariates are: {', '.join(known.values()) or 'none'}."
            )
        return known[name]

    @property
    def left_out_covariate(self) -> str | None:
        """The covariate of --leave-out."""
        name = self.settings.leave_out
        return name and self.resolve_covariate(name, "--leave-out")

    @property
    def adjusted_for(self) -> tuple[str, ...]:
        """The covariates that test rows are adjusted for: all but that of --leave-out."""
        return tuple(name for name in self.dataset.covariates if name != self.left_out_covariate)

    def _warn_about_clinical_features(self) -> None:
        names = [name for name in self.cohort.features if is_clinical_score(name)]
        if names and any(measure.kind != "number" for measure in self.cohort.measures):
            self.add_warning(
                f"The features include clinical scores ({format_list(names)}), so the result is "
                "not that of imaging. To test what imaging adds, name them in --predictors."
            )

    def _check_confounders(self) -> Confounding:
        """Run the confounder check on each participant's first row, and add its warnings."""
        cohort, first_rows = self.cohort, self.cohort.find_first_rows(~self.is_gross_outlier)
        may_scale = any(measure.is_adjusted_for_tiv(True) for measure in cohort.measures)
        covariates = {
            name: to_covariate_array(column)[first_rows]
            for name, column in cohort.covariates.items()
            if name in (*self.dataset.covariates, self.left_out_covariate)
            or (
                get_role(name) in COVARIATES
                and name not in cohort.predictors
                and (may_scale or name != TIV_COLUMN)
            )
        }
        y = cohort.y[first_rows]
        result = check_confounders(cohort.target, y, covariates, self.adjusted_for)
        self._warn_about_confounders(result, TIV_COLUMN in covariates)
        return result

    def _warn_about_confounders(self, result: Confounding, has_tiv: bool) -> None:
        cohort = self.cohort
        for contrast, names in result.inseparable.items():
            self.add_warning(
                f"{contrast} cannot be separated from {format_list(names)}: too few people who "
                f"match in {'these' if names[1:] else 'that'} differ in the target."
            )
        if (
            (self.settings.adjust or self.formula)
            and has_tiv
            and TIV_COLUMN not in (*self.adjusted_for, *result.omitted)
            and self.is_comparison
            and any(measure.scales_with_tiv for measure in cohort.measures)
        ):
            option, part = ("--formula", "terms") if self.formula else ("--adjust", "list")
            self.add_warning(
                f"{option} omits tiv, so head size is not removed. Add it to the {part}."
            )
        inseparable_names = set().union(*result.inseparable.values())
        if omitted := [name for name in result.omitted if name not in inseparable_names]:
            subject = "The classes differ in"
            if not cohort.target.class_names:
                subject = f"{cohort.target.title} is associated with"
            addable = [name for name in omitted if name != self.left_out_covariate]
            advice = f" To remove it, adjust for {','.join(addable)} too." * bool(addable)
            finding = f"{subject} {format_list(omitted)} (p < 0.05)"
            self.add_warning(f"{finding}, and the results include that.{advice}")

    def _build_dataset(self) -> Dataset:
        """Return all rows with the covariates to adjust for, after checking the group sizes."""
        adjust = self.settings.adjust
        requested = [self.resolve_covariate(name, "--adjust") for name in adjust or ()]
        names = [*self.cohort.default_covariates, *requested] if adjust != () else []
        include_numbers = self.is_comparison or TIV_COLUMN in requested
        names = [
            name
            for name in dict.fromkeys(names)
            if self._can_adjust(name, name in requested, include_numbers)
        ]
        dataset = Dataset.from_cohort(self.cohort, tuple(names), include_numbers)
        self._check_sizes(
            dataset, "The cohort has", "Add participants, or check --classes and --where."
        )
        for modality, has_modality in zip(self.cohort.modalities, dataset.observed.T, strict=True):
            if not dataset.has_every_group(has_modality):
                raise InputError(
                    f"{modality.name} does not have people of every class, so its missingness "
                    "would leak the label. Remove that table."
                )
        for name in names:
            self._check_covariate(dataset, name)
        if min(dataset.cluster_counts) < self.min_class_size:
            raise InputError(
                f"A class lies in only {format_count(min(dataset.cluster_counts), 'group')} of "
                f"related people, and needs {self.min_class_size}. Choose another --groups column."
            )
        if (min_size := min(dataset.group_sizes.values())) < SMALL_GROUP_SIZE:
            self.add_warning(f"A group has only {min_size} people: expect unstable results.")
        return dataset

    def select_dataset(self, method: Method) -> Dataset:
        """Return the rows that `method` can use."""
        dataset = self.dataset
        if not method.supports_missing_modalities:
            dataset = dataset.select_complete_cases()
        if method.table and not method.is_transfer:
            dataset = self.dataset.mask_modalities(self.get_table_mask(method))
            self._check_sizes(dataset, f"Table {method.table} has", "Use another table.")
        elif dataset is not self.dataset:
            default = self.cohort.target.get_default_method(len(self.cohort.modalities))
            advice = f"{method.name} uses only those. Use --method {default}, which uses everyone."
            self._check_sizes(dataset, "Every table has the same", advice)
            self.add_warning(
                f"Methods for a single table use only the {len(dataset.x)} of "
                f"{len(self.dataset.x)} rows that are in every table (complete cases)."
            )
        if "simple-mkl" in method.stage_names and len(dataset.x) > MAX_KERNEL_MATRIX_ROWS:
            raise InputError(
                f"simple-mkl stores N x N kernel matrices, and takes at most "
                f"{MAX_KERNEL_MATRIX_ROWS} rows, not {len(dataset.x)}. Use mmd-mkl."
            )
        return dataset

    def get_table_mask(self, method: Method) -> np.ndarray:
        names = [modality.name for modality in self.cohort.modalities]
        is_selected = [method.table in (name.lower(), str(n)) for n, name in enumerate(names, 1)]
        if sum(is_selected) != 1:
            raise InputError(
                f"{method.name} needs a table '{method.table}', by name or number. "
                f"The tables are: {format_list(names)}."
            )
        return np.array(is_selected)

    def _can_adjust(self, name: str, is_requested: bool, include_numbers: bool) -> bool:
        covariates, measures = self.cohort.covariates, self.cohort.measures
        uses_tiv = any(measure.is_adjusted_for_tiv(include_numbers) for measure in measures)
        if name == TIV_COLUMN and not uses_tiv:
            if is_requested:
                self.add_warning("No feature scales with head size, so none is adjusted for tiv.")
            return False
        if name not in covariates:
            return False
        level_count = covariates[name].nunique()
        if level_count < 2 and is_requested:
            self.add_warning(f"{name} does not vary, so nothing is adjusted for it.")
        if covariates[name].dtype.kind != "f" and level_count > MAX_LEVEL_COUNT:
            raise InputError(
                f"--adjust names '{name}', which has {level_count} categories. "
                f"Give a column of numbers, or one with at most {MAX_LEVEL_COUNT} categories."
            )
        return bool(level_count > 1)

    def _check_covariate(self, dataset: Dataset, name: str) -> None:
        values, min_size = dataset.covariates[name], 1 if self.is_comparison else MIN_LEVEL_SIZE
        term = build_covariate_term(name, values, dataset.weight, min_level_size=min_size)
        is_unadjusted = term.find_unadjusted(values)
        if term.levels is None or not is_unadjusted.any():
            return
        reason = f"is shared by fewer than {min_size} people"
        if 2 * is_unadjusted.sum() > len(values):
            raise InputError(f"--adjust cannot remove '{name}', which {reason} in most rows.")
        self.add_warning(
            f"{name} {reason} in {is_unadjusted.sum()} of {len(values)} rows, "
            "which are not adjusted for it."
        )

    def _check_sizes(self, dataset: Dataset, subject: str, advice: str) -> None:
        sizes = dataset.group_sizes
        if len(sizes) == 1 and sum(sizes.values()) < MIN_REGRESSION_SAMPLE_SIZE:
            raise InputError(
                f"{subject} {format_count(sum(sizes.values()), 'person')}; a study needs at least "
                f"{MIN_REGRESSION_SAMPLE_SIZE}. {advice}"
            )
        if min(sizes.values()) < self.min_class_size:
            size_summary = " and ".join(f"{size} {name}" for name, size in sizes.items())
            raise InputError(
                f"{subject} {size_summary} people; each class needs at least "
                f"{self.min_class_size}. {advice}"
            )
