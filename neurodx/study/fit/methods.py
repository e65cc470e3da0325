"""The registry of method names, and the construction of their estimators."""

import difflib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from neurodx.errors import UsageError
from neurodx.formatting import format_list
from neurodx.learn import completion, components, linear, selectors
from neurodx.learn.averaged import KERNEL_SAMPLE_SIZES, AveragedJFSSRLDA
from neurodx.learn.base import BaseNeurodxEstimator, Predictor
from neurodx.learn.composed import Composed
from neurodx.learn.imsf import IMSF
from neurodx.learn.jfss import JFSS
from neurodx.learn.kernel_ridge import KernelRidgeClassifier, KernelRidgeRegressor
from neurodx.learn.mmd_mkl import MMDMKL
from neurodx.learn.rlda import RLDA
from neurodx.learn.simple_mkl import SimpleMKL
from neurodx.reports import citations
from neurodx.study.data.target import ContinuousTarget, Target
from neurodx.study.settings import ParameterValues, StudySettings

# Without tuning, this name selects `AveragedJFSSRLDA`.
AVERAGED_METHOD = "jfss+rlda"
# NAME@test:TABLE is trained on every table, and tested on TABLE alone.
TRANSFER_PREFIX = "test:"
_KERNEL_RIDGE = (
    "ridge regression on a mixture of a linear and a Gaussian kernel (random Fourier features), "
    "tuned by leave-one-out error"
)


@dataclass(frozen=True)
class EstimatorEntry:
    factory: Callable[..., Any]
    description: str
    citation: str | None = None


SELECTORS = {
    "jfss": EstimatorEntry(JFSS, "joint feature-sample selection", citations.ADELI),
    "sfs": EstimatorEntry(partial(JFSS, cap=0), "sparse feature selection", citations.ADELI),
    "fss": EstimatorEntry(
        selectors.FeaturesThenSamples, "feature, then sample selection", citations.ADELI
    ),
    "lasso": EstimatorEntry(selectors.LassoSelector, "lasso feature selection", citations.LASSO),
    "mrmr": EstimatorEntry(selectors.MRMR, "minimum-redundancy feature selection", citations.PENG),
    "pca": EstimatorEntry(components.PrincipalComponents, "principal components"),
    "nmf": EstimatorEntry(components.NonNegativeFactors, "non-negative matrix factorisation"),
    "rbm": EstimatorEntry(components.BoltzmannUnits, "a restricted Boltzmann machine"),
    "rpca": EstimatorEntry(selectors.RobustPCA, "robust PCA", citations.CANDES),
    "rlda": EstimatorEntry(selectors.RLDADenoiser, "denoising by robust LDA", citations.ADELI),
    "ransac": EstimatorEntry(selectors.RANSAC, "random sample consensus", citations.FISCHLER),
    "impute": EstimatorEntry(selectors.Impute, "imputation of missing modalities"),
}
CLASSIFIERS = {
    "rlda": EstimatorEntry(RLDA, "robust linear discriminant analysis", citations.ADELI),
    "jfss": EstimatorEntry(JFSS, "the joint feature-sample selection classifier", citations.ADELI),
    "mmd-mkl": EstimatorEntry(
        MMDMKL, "multiple kernel learning for incomplete modalities", citations.ZHU
    ),
    "lda": EstimatorEntry(linear.LeastSquaresLDA, "least-squares linear discriminant analysis"),
    "svm": EstimatorEntry(linear.LinearSVM, "a linear support vector machine"),
    "sparse-svm": EstimatorEntry(linear.SparseSVM, "an L1 support vector machine"),
    "sr": EstimatorEntry(linear.SparseRegression, "lasso regression on the labels"),
    "logistic": EstimatorEntry(linear.Logistic, "L2 logistic regression"),
    "mc": EstimatorEntry(completion.MatrixCompletion, "matrix completion", citations.GOLDBERG),
    "lrmc": EstimatorEntry(
        completion.LowRankMatrixCompletion, "low-rank completion", citations.THUNG
    ),
    "imsf": EstimatorEntry(IMSF, "incomplete multi-source feature learning", citations.YUAN),
    "simple-mkl": EstimatorEntry(
        SimpleMKL, "an SVM on a mixture of kernels", citations.RAKOTOMAMONJY
    ),
    "kernel-ridge": EstimatorEntry(KernelRidgeClassifier, _KERNEL_RIDGE),
}
REGRESSORS = {
    "kernel-ridge": EstimatorEntry(KernelRidgeRegressor, _KERNEL_RIDGE),
    "ridge": EstimatorEntry(
        partial(KernelRidgeRegressor, kernel="linear"),
        "ridge regression, tuned by leave-one-out error",
    ),
}
# Of two stages with one name, this holds the one with more parameters.
ESTIMATORS = SELECTORS | REGRESSORS | CLASSIFIERS
# Their best penalty varies too much between tables for a default.
TUNED_BY_DEFAULT = {"lda", "svm", "sparse-svm", "sr", "logistic", "imsf", "simple-mkl", "lasso"}
SUPPORTS_MISSING_MODALITIES = {"mmd-mkl", "lrmc", "imsf", "impute", "kernel-ridge", "ridge"}
NEED_TRAINING_ROWS = {"mc", "lrmc", "simple-mkl"}
# A study sets these from its seed and its calibration, so users cannot.
RESERVED_PARAMETERS = {"random_state", "neighbors"}


@dataclass(frozen=True)
class Method:
    name: str
    estimator: Predictor
    # The parameter sets that inner cross-validation chooses from, as arguments of `set_params`.
    grid: tuple[dict[str, float], ...]
    # The settings' names for those parameters, such as "jfss.fraction".
    tuned_settings: tuple[str, ...]
    description: str
    supports_missing_modalities: bool
    # Whether scoring needs the training rows, so that no model file can be written.
    needs_training_rows: bool
    # The one table that it uses, by name or number, or "" for all.
    table: str
    # Whether it is trained on every table, and only tested on `table`.
    is_transfer: bool

    @property
    def stage_names(self) -> list[str]:
        return self.name.partition("@")[0].split("+")

    @property
    def selector_key(self) -> str | None:
        """A value that is equal for methods with the same selector. None without a selector."""
        if not isinstance(self.estimator, Composed):
            return None
        return f"{self.stage_names[0]}{vars(self.estimator.selector)}"

    @property
    def candidates(self) -> list[dict[str, Any]]:
        """The grid, as arguments of `set_params` for any estimator with the same `selector_key`."""
        if not isinstance(self.estimator, Composed):
            return list(self.grid)
        return [{"classifier": self.estimator.classifier} | values for values in self.grid]

    @property
    def selection_only_parameters(self) -> dict[str, float]:
        """Parameters that skip the computations that do not affect feature selection."""
        return {"gamma": 0, "rlda_count": 1} if isinstance(self.estimator, AveragedJFSSRLDA) else {}

    def get_tuned_settings(self, grid_index: int) -> dict[str, float]:
        return dict(zip(self.tuned_settings, self.grid[grid_index].values(), strict=True))


def build_methods(settings: StudySettings, target: Target, table_count: int) -> list[Method]:
    """Return the methods of `settings`, or the default for `target` and `table_count`."""
    for stage_name, values in settings.parameters.items():
        _check_parameters(stage_name, values)
    for stage_name, name, value in iter_parameter_values(settings.grids):
        _check_parameters(stage_name, {name: value})
    names = settings.methods or [target.get_default_method(table_count)]
    return [build_method(name, settings, target) for name in names]


def build_method(name: str, settings: StudySettings, target: Target) -> Method:
    base_name, _, table = name.partition("@")
    table, is_transfer = table.removeprefix(TRANSFER_PREFIX), table.startswith(TRANSFER_PREFIX)
    entries = _parse_method_name(base_name, target)
    supports_missing_modalities = entries[0][0] in SUPPORTS_MISSING_MODALITIES
    if is_transfer and not (table and supports_missing_modalities):
        raise UsageError(
            f"{name} needs a table after '{TRANSFER_PREFIX}', and a method that can score a row "
            f"with a table missing, such as mmd-mkl@{TRANSFER_PREFIX}2."
        )
    stages = [_build_stage(stage_name, entry, settings) for stage_name, entry in entries]
    prefixes = ["selector__", "classifier__"] if len(stages) > 1 else [""]
    tuned = {
        (f"{stage_name}.{setting}", prefix + setting): values
        for (stage_name, _), stage, prefix in zip(entries, stages, prefixes, strict=True)
        for setting, values in _get_tuning_grid(stage_name, stage, settings).items()
    }
    labels, parameters = [label for label, _ in tuned], [parameter for _, parameter in tuned]
    estimator = stages[0] if len(stages) == 1 else Composed(*stages)
    description = ", then ".join(entry.description for _, entry in entries)
    if base_name == AVERAGED_METHOD and not (settings.tune or tuned):
        estimator = _build_averaged_estimator(settings)
        description += ", after a Yeo-Johnson transform and averaged over stages and penalties"
        if estimator.gamma:
            description += f" (beyond {KERNEL_SAMPLE_SIZES[0]} people, with a Gaussian kernel too)"
    if target.score_count > 1:
        description += ", for each class against the rest"
    if tuned:
        description += f", with {format_list(labels, len(labels))} tuned by inner cross-validation"
    description += describe_table_restriction(name)
    return Method(
        name,
        estimator,
        grid=tuple(
            dict(zip(parameters, combination, strict=True))
            for combination in itertools.product(*tuned.values())
        ),
        tuned_settings=tuple(labels),
        description=f"{description[0].upper()}{description[1:]}.",
        supports_missing_modalities=supports_missing_modalities,
        needs_training_rows=entries[-1][0] in NEED_TRAINING_ROWS,
        table=table,
        is_transfer=is_transfer,
    )


def describe_table_restriction(name: str) -> str:
    """Return the clause for the part of a method's name after @. Empty if it has none."""
    table = name.partition("@")[2]
    action = "trained on every table and tested " * table.startswith(TRANSFER_PREFIX)
    return f", {action}on table {table.removeprefix(TRANSFER_PREFIX)} alone" if table else ""


def iter_parameter_values(stages: ParameterValues) -> Iterator[tuple[str, str, float]]:
    """Yield the stage's name, the parameter's name and each of its values."""
    for stage_name, parameters in stages.items():
        for name, values in parameters.items():
            yield from ((stage_name, name, value) for value in values)


def with_parameter(
    settings: StudySettings, stage_name: str, name: str, value: float
) -> StudySettings:
    """Return a copy of `settings` with the parameter `name` of `stage_name` fixed at `value`."""
    values = {**settings.parameters.get(stage_name, {}), name: value}
    _check_parameters(stage_name, values)
    return settings.model_copy(update={"parameters": {**settings.parameters, stage_name: values}})


def _parse_method_name(name: str, target: Target) -> list[tuple[str, EstimatorEntry]]:
    """Return the entries of the selector, if any, and of the classifier or regressor."""
    if isinstance(target, ContinuousTarget):
        if name not in REGRESSORS:
            raise UsageError(
                f"{target.name} is a quantity, for which the methods are {', '.join(REGRESSORS)}, "
                f"not '{name}'. If its values are classes, name them with --classes."
            )
        return [(name, REGRESSORS[name])]
    *selector, classifier = name.split("+", 1)
    if classifier in CLASSIFIERS and all(stage_name in SELECTORS for stage_name in selector):
        selector_entries = [(stage_name, SELECTORS[stage_name]) for stage_name in selector]
        return [*selector_entries, (classifier, CLASSIFIERS[classifier])]
    known = [*CLASSIFIERS, *map("+".join, itertools.product(SELECTORS, CLASSIFIERS))]
    hint = "".join(f" Did you mean '{item}'?" for item in difflib.get_close_matches(name, known, 1))
    raise UsageError(
        f"There is no method '{name}'.{hint} Give CLASSIFIER or SELECTOR+CLASSIFIER. "
        f"Classifiers: {', '.join(CLASSIFIERS)}. Selectors: {', '.join(SELECTORS)}."
    )


def _check_parameters(stage_name: str, values: dict[str, Any]) -> None:
    if stage_name not in ESTIMATORS:
        raise UsageError(
            f"The settings name '{stage_name}', which is not one of {', '.join(ESTIMATORS)}."
        )
    known = sorted(ESTIMATORS[stage_name].factory().get_params().keys() - RESERVED_PARAMETERS)
    for name in values.keys() - known:
        raise UsageError(
            f"{stage_name} has no setting '{name}'. It has: {', '.join(known) or 'none'}."
        )
    try:
        ESTIMATORS[stage_name].factory(**values).check_parameters()
    except (TypeError, ValueError) as error:
        raise UsageError(f"A setting of {stage_name} cannot be used: {error}") from error


def _build_stage(stage_name: str, entry: EstimatorEntry, settings: StudySettings) -> Any:
    estimator: BaseNeurodxEstimator = entry.factory()
    values = settings.parameters.get(stage_name, {}) | {"random_state": settings.seed}
    return estimator.set_params(**{key: values[key] for key in values if hasattr(estimator, key)})


def _get_tuning_grid(
    stage_name: str, stage: BaseNeurodxEstimator, settings: StudySettings
) -> dict[str, tuple[float, ...]]:
    """Return the values to tune, by parameter, omitting the parameters that are fixed."""
    is_tuned = stage_name in TUNED_BY_DEFAULT or stage_name in settings.grids
    if not (is_tuned if settings.tune is None else settings.tune):
        return {}
    fixed = settings.parameters.get(stage_name, {})
    grid = settings.grids.get(stage_name, stage.grid)
    return {name: grid[name] for name in grid if hasattr(stage, name) and name not in fixed}


def _build_averaged_estimator(settings: StudySettings) -> AveragedJFSSRLDA:
    default, overrides = AveragedJFSSRLDA(), settings.parameters.get("jfss", {})
    jfss, rlda = default.get_stages()
    return AveragedJFSSRLDA(
        fractions=(float(overrides["fraction"]),) if "fraction" in overrides else default.fractions,
        jfss=jfss.set_params(**overrides),
        rlda=rlda.set_params(**settings.parameters.get("rlda", {})),
        gamma=default.gamma if settings.blend else 0,
    )
