"""Calibration slopes and decision curves of simulated predictions, against independent oracles."""

from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit, softmax

from neurodx.study.data.target import BinaryTarget, ContinuousTarget, MulticlassTarget
from neurodx.study.validation.calibration import estimate_calibration
from neurodx.study.validation.curves import compute_decision_curve
from neurodx.study.validation.scores import Scores, Z, _add_weights

BINARY = BinaryTarget(("control", "PD"))


def build_scores(**columns):
    table = pd.DataFrame({"threshold": 0.5, "person": range(len(columns["y"]))} | columns)
    return Scores(table["person"].nunique(), len(table), {}, _add_weights(table))


def simulate_visits(seed=0):
    """Overconfident probabilities for 300 participants, with 1 to 3 rows each."""
    rng = np.random.default_rng(seed)
    participant = np.repeat(range(300), np.arange(300) % 3 + 1)
    y = (participant % 4 == 0).astype(int)
    log_odds = 2 * y + 2 * rng.normal(size=300)[participant] + rng.normal(size=len(y)) / 2
    return pd.DataFrame(
        {"person": participant, "y": y, "probability": expit(log_odds).round(2).clip(0.01, 0.99)}
    )


def fit_oracles(table):
    """Return statsmodels' fits, in which the last parameter is the slope or the intercept."""
    x, weight = logit(table["probability"].to_numpy()), 1 / (table["person"] % 3 + 1)
    options = {"family": sm.families.Binomial(), "var_weights": weight}
    models = {
        "slope": sm.GLM(table["y"].to_numpy(), sm.add_constant(x), **options),
        "intercept": sm.GLM(table["y"].to_numpy(), np.ones(len(x)), offset=x, **options),
    }
    clusters = {"groups": table["person"].to_numpy(), "use_correction": False}
    return {key: item.fit(cov_type="cluster", cov_kwds=clusters) for key, item in models.items()}


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
def test_weighted_estimates_match_statsmodels_and_repeats_are_averaged():
    first, second = simulate_visits(), simulate_visits(1)
    single = estimate_calibration(BINARY, build_scores(**first))["PD"]
    both, duplicated = (
        estimate_calibration(
            BINARY,
            build_scores(
                **pd.concat([first.assign(repeat=0), other.assign(repeat=1)], ignore_index=True),
                fold=0,
            ),
        )["PD"]
        for other in (second, first)
    )
    for key, oracle in fit_oracles(first).items():
        value, low, high = astuple(single[key])
        assert value == pytest.approx(oracle.params[-1], abs=1e-4)
        # The oracle has no leverage correction.
        assert 1 < (high - low) / 2 / Z / oracle.bse[-1] < 1.02
        assert both[key].value == pytest.approx(
            (value + fit_oracles(second)[key].params[-1]) / 2, abs=1e-4
        )
        # A repeat adds no information, and cross-validation doubles the variance.
        assert duplicated[key].high - value == pytest.approx(2**0.5 * (high - value))


def test_a_quantity_matches_least_squares_with_hc3_errors():
    predicted, noise = np.random.default_rng(0).normal(size=(2, 40))
    predicted, y = 60 + 10 * predicted, 63 + 7 * predicted + 4 * noise
    line = estimate_calibration(ContinuousTarget("age"), build_scores(prediction=predicted, y=y))
    models = {
        "slope": sm.OLS(y, sm.add_constant(predicted)),
        "intercept": sm.OLS(y - predicted, np.ones(40)),
    }
    for key, model in models.items():
        oracle = model.fit(cov_type="HC3")
        assert astuple(line["age"][key]) == pytest.approx(
            (oracle.params[-1], *oracle.conf_int()[-1]), abs=1e-5
        )


def test_each_of_several_classes_is_taken_against_the_rest():
    target, y = MulticlassTarget(("CN", "MCI", "AD")), np.arange(90) % 3
    probabilities = softmax(np.eye(3)[y] + np.random.default_rng(0).normal(size=(90, 3)), axis=1)
    columns = dict(zip(target.get_column_names("probability"), probabilities.T, strict=True))
    scores = build_scores(
        y=y, **columns, **dict.fromkeys(target.get_column_names("threshold"), 1 / 3)
    )
    lines = estimate_calibration(target, scores)
    for index, name in enumerate(target.names):
        oracle = sm.Logit(y == index, sm.add_constant(logit(probabilities[:, index]))).fit(disp=0)
        assert lines[name]["slope"].value == pytest.approx(oracle.params[1], abs=1e-3)


@pytest.mark.parametrize(
    "columns",
    [
        {"probability": [0, 0.2, 0.8, 1]},
        {"probability": [0.9, 0.8, 0.2, 0.1]},
        {"probability": [0.1, 0.5, 0.5, 0.9]},
        {"probability": [0.3] * 4},
        {"probability": [0.4, 0.6] * 2, "threshold": [0.4, 0.6] * 2},
    ],
    ids=["separated", "reversed", "quasi-separated", "constant", "constant in each fold"],
)
def test_a_slope_that_does_not_exist_is_not_reported(columns):
    line = estimate_calibration(BINARY, build_scores(y=[0, 0, 1, 1], **columns))["PD"]
    assert f"{line['slope']:.2f}" == "n/a"
    shifted = expit(logit(columns["probability"]) + line["intercept"].value)
    assert shifted.mean() == pytest.approx(0.5)


def test_one_class_has_no_estimate_and_one_participant_no_interval():
    line = estimate_calibration(BINARY, build_scores(y=[1, 1], probability=[0.2, 0.7]))["PD"]
    assert [f"{item:.1f}" for item in line.values()] == ["n/a", "n/a"]
    line = estimate_calibration(ContinuousTarget("age"), build_scores(y=[5.0], prediction=[3.0]))
    assert [f"{item:.1f}" for item in line["age"].values()] == ["n/a", "2.0"]


def test_net_benefit_matches_a_direct_count():
    table = pd.concat(
        [simulate_visits(seed).assign(repeat=seed) for seed in (0, 1)], ignore_index=True
    )
    weight = 1 / (table["person"] % 3 + 1)
    curve = compute_decision_curve(BINARY, build_scores(**table), 1)
    for threshold, net_benefit, treat_all in curve.to_numpy()[::7]:
        is_positive, odds = table["probability"] >= threshold, threshold / (1 - threshold)
        true, false = (weight[is_positive & table["y"].eq(y)].sum() / 600 for y in (1, 0))
        assert net_benefit == pytest.approx(true - odds * false)
        assert treat_all == pytest.approx(0.25 - odds * 0.75)


def test_the_net_benefit_of_perfect_and_of_constant_predictions():
    y = [0, 0, 0, 1]
    perfect = compute_decision_curve(BINARY, build_scores(y=y, probability=y), 1)
    assert perfect["net_benefit"].eq(0.25).all()
    constant = compute_decision_curve(BINARY, build_scores(y=y, probability=0.25), 1)
    assert np.allclose(constant["net_benefit"], constant["treat_all"].clip(lower=0))
