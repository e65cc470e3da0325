"""What one fit used, read from its arrays, so that a report states it rather than the settings."""

from collections.abc import Iterator
from dataclasses import dataclass, is_dataclass

import numpy as np
from numpy.typing import NDArray

from neurodx.learn.rules import ColumnsRule, FourierRule, KernelRule, SumRule
from neurodx.learn.scaling import PowerScaling
from neurodx.study.model.scoring import Calibration, UncalibratedModel


@dataclass(frozen=True)
class FitSummary:
    # The features that passed screening, and those of them that affect the score.
    screened_count: int
    weighted_count: int
    uses_yeo_johnson: bool
    uses_gaussian_kernel: bool
    uses_fourier_features: bool
    is_ensemble: bool
    # Whether the scores are adjusted for the covariates, as well as the features.
    adjusts_scores: bool
    # The covariate that ComBat harmonised, if any.
    batch_covariate: str | None
    inner_fold_count: int


def summarize_fit(
    model: UncalibratedModel, calibration: Calibration, importance: NDArray, inner_fold_count: int
) -> FitSummary:
    parts, outer = list(_iter_parts(model)), model.rules[0]
    has_fourier = any(isinstance(part, FourierRule) and part.cosines.any() for part in parts)
    # The first row of an additive kernel model's weights is the linear kernel's.
    has_landmarks = any(isinstance(part, KernelRule) and part.weights[1:].any() for part in parts)
    batches = (term.covariate for term in model.adjustment.effects if term.level_scales is not None)
    return FitSummary(
        screened_count=int(outer.mask.sum()) if isinstance(outer, ColumnsRule) else 0,
        weighted_count=int(np.count_nonzero(importance)),
        uses_yeo_johnson=any(isinstance(part, PowerScaling) for part in parts),
        uses_gaussian_kernel=has_fourier or has_landmarks,
        uses_fourier_features=has_fourier,
        is_ensemble=any(isinstance(part, SumRule) for part in parts),
        adjusts_scores=any(term.coefficients.any() for term in calibration.effects),
        batch_covariate=next(batches, None),
        inner_fold_count=inner_fold_count,
    )


def _iter_parts(part: object) -> Iterator[object]:
    """Yield the dataclasses that are nested in `part`, depth first."""
    if is_dataclass(part):
        yield part
        part = tuple(vars(part).values())
    for item in part if isinstance(part, tuple) else ():
        yield from _iter_parts(item)
