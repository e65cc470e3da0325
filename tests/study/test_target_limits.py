"""The limits of a continuous target's predictions. All data are simulated."""

import numpy as np
import pytest

from neurodx.study.data.target_limits import infer_target_limits
from neurodx.study.model_file import load_model, save_model
from neurodx.study.settings import StudySettings
from tests.study.cohorts import fit_model
from tests.support.simulations import make_cohort

TIED = [*range(10, 30), *[30] * 6]


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("age", TIED, [0, np.inf]),
        ("rating", TIED, [0, 30]),
        ("rating", range(10, 30), [0, np.inf]),
        ("MMSE_total", range(10, 25), [0, 30]),
        ("MMSE", range(10, 100), [0, np.inf]),
        ("change", range(-5, 5), [-np.inf, np.inf]),
    ],
)
def test_limits_follow_the_name_the_sign_and_ties(name, values, expected):
    y = np.array(values, float)
    assert infer_target_limits(name, y, np.ones(len(y))).tolist() == expected


def test_a_stored_model_keeps_its_intervals_above_zero_and_their_coverage(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.uniform(1, 60, 1100)
    x = y[:, None] + rng.normal(0, 20, (1100, 4))
    model = fit_model(make_cohort(x[:100], y[:100]), StudySettings(methods=["ridge"]))
    save_model(model, tmp_path / "m")
    answers = load_model(tmp_path / "m").predict(make_cohort(x[100:], y[100:]).features).answers
    assert answers["low"].min() == 0
    assert (answers["low"].le(y[100:]) & answers["high"].ge(y[100:])).mean() > 0.92
