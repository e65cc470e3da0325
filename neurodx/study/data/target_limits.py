"""The range of values that a continuous target can take.

The training range is not used: a new value is outside it with a probability of 2 / (N + 1), which
would lower the coverage of a small study, and each extreme is one participant's value.
"""

import numpy as np
from numpy.typing import NDArray

from neurodx.study.data.columns import get_role, match_column_name

# The maximum scores of common rating scales, by a pattern of the column's name.
SCALE_MAXIMA = {r"(mmse|moca)(total|score)?|mmscore|mcatot": 30.0, r"ace(3|iii|r)(total)?": 100.0}
# An extreme that this many participants, and this proportion, share is a floor or a ceiling.
MIN_TIE_COUNT, MIN_TIE_PROPORTION = 5, 0.1


def infer_target_limits(name: str, y: NDArray, weight: NDArray) -> NDArray:
    """Return the lowest and highest possible value of the target `name`. Either may be infinite."""
    maxima = (
        maximum
        for pattern, maximum in SCALE_MAXIMA.items()
        if match_column_name(pattern, name) and y.max() <= maximum
    )
    limits = np.array([0.0 if y.min() >= 0 else -np.inf, next(maxima, np.inf)])
    if get_role(name) == "age":  # Tied extremes of age reflect recruitment.
        return limits
    extremes = np.array([y.min(), y.max()])
    tie_counts = weight @ (y[:, None] == extremes)
    is_bound = tie_counts >= max(MIN_TIE_COUNT, MIN_TIE_PROPORTION * weight.sum())
    return np.where(is_bound, extremes, limits)
