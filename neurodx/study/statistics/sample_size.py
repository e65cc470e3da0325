"""The size of a two-arm trial that would detect a slower rate of change."""

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import ndtri

SLOWING, POWER, SIGNIFICANCE_LEVEL = 0.25, 0.8, 0.05
# A rate near 0 would overflow an integer.
MAX_ARM_SIZE = 10**15


def compute_arm_size(rate: NDArray, rate_sd: NDArray) -> NDArray:
    """Return the participants per arm for a two-sided t-test of SLOWING times a nonzero `rate`.

    `rate_sd` is the standard deviation of a participant's measured rate. The formula is the normal
    approximation with Guenther's correction for the t distribution.
    """
    z_level, z_power = ndtri([1 - SIGNIFICANCE_LEVEL / 2, POWER])
    size = 2 * ((z_level + z_power) * rate_sd / (SLOWING * rate)) ** 2 + z_level**2 / 4
    return np.clip(np.ceil(size), 2, MAX_ARM_SIZE)
