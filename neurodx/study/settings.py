"""The settings of `train`, `evaluate` and `compare`."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, field_validator

from neurodx.settings import SettingsModel

type ParameterValues = dict[str, dict[str, Annotated[tuple[int | float, ...], Field(min_length=1)]]]


class CohortSettings(SettingsModel):
    """The selection of a study's rows, features and target."""

    # The column of class labels or of a continuous target. None: the diagnosis column, by its name.
    target: str | None = None
    # Glob patterns of the features to use. A leading ! excludes the matches.
    features: tuple[str, ...] = ()
    visits: Literal["first", "all"] = "first"
    # The column whose values mark related participants, or "none". None: a family id, if any.
    groups: str | None = None
    # Whether left and right features are kept, averaged, or reduced to asymmetry indices.
    hemispheres: Literal["separate", "mean", "asymmetry"] = "separate"
    # The column of the affected side of the body, by which left and right features become
    # contralateral and ipsilateral.
    affected_side: str | None = None
    # Numeric covariates whose type is stated instead of inferred.
    categorical: tuple[str, ...] = ()
    continuous: tuple[str, ...] = ()
    # In a sheet with a row for each visit, a scan takes the nearest diagnosis within this many
    # days.
    diagnosis_window_days: NonNegativeInt = 90
    # Rows of two tables that share no sessions are one visit within this many days.
    join_window_days: NonNegativeInt = 180


class StudySettings(SettingsModel):
    """What is fitted and how it is tested. docs/methods.md describes each setting."""

    cohort: CohortSettings = CohortSettings()
    # CLASSIFIER or SELECTOR+CLASSIFIER. Empty: the default for the target and the table count. The
    # first is tested against the others. NAME@TABLE uses one table, by its name or number.
    methods: tuple[str, ...] = ()
    # Covariates whose effects are removed. None: the command's default. Empty: none.
    adjust: tuple[str, ...] | None = None
    # Clinical columns that a model uses beside the features. `evaluate` tests the gain over them.
    predictors: tuple[str, ...] = ()
    # Whether inner cross-validation tunes each stage's main parameter. None: only for the
    # comparators that have no usable default.
    tune: bool | None = None
    # The values to tune by stage, such as {"rlda": {"eta": [1, 10]}}, instead of its default grid.
    grids: ParameterValues = Field(default_factory=dict)
    # Fixed parameters by stage, such as {"jfss": {"tau": 1.4}}. These are never tuned.
    parameters: dict[str, dict[str, bool | int | float | str]] = Field(default_factory=dict)
    # Whether the untuned jfss+rlda of a large cohort has a Gaussian kernel on every feature.
    blend: bool = True
    inner_folds: int = Field(default=5, ge=2)
    seed: int = Field(default=0, ge=0, lt=2**32)

    folds: int = Field(default=10, ge=2)
    repeats: int = Field(default=1, ge=1)
    permutations: int = Field(default=0, ge=0)
    # Whether every method gets a permutation test, or only the first.
    permute_all: bool = True
    # A covariate, such as site, each of whose values is one test fold.
    leave_out: str | None = None
    # Values at which the first method is evaluated again, such as {"jfss": {"fraction": [...]}}.
    curves: ParameterValues = Field(default_factory=dict)
    # The other methods that get those curves.
    curve_methods: tuple[str, ...] = ()
    # What the tests between classifiers compare, and the p-value below which they give a mark.
    comparison_metric: Literal["balanced_accuracy", "accuracy"] = "balanced_accuracy"
    comparison_alpha: float = Field(default=0.05, gt=0, lt=1)

    @field_validator("methods", "curve_methods")
    @classmethod
    def _deduplicate_methods(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name.lower().replace(" ", "") for name in names))

    @field_validator("adjust")
    @classmethod
    def _parse_adjust(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if names is None:
            return None
        return () if [name.lower() for name in names] == ["none"] else tuple(dict.fromkeys(names))
