"""--hemispheres and --affected-side, and the commas of --features."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import neurodx
from neurodx import atlas
from neurodx.errors import InputError, UsageError
from neurodx.features import Measure
from neurodx.reports.brain_map import build_region_maps, plot_brain_map
from neurodx.study.model_file import load_model
from neurodx.study.reporting.feature_names import describe_feature
from neurodx.study.statistics.differences import find_differences
from tests.study.sample_tables import build_study, list_exclusions, simulate_table
from tests.support.null_designs import plan_study, sample_affected_sides

LEFT, RIGHT = "Putamen_L_gm", "Putamen_R_gm"


@pytest.fixture
def table():
    """The classes have equal means, with a 30% larger left putamen. 70% of cases are right."""
    table = simulate_table(200, [LEFT, RIGHT, "Pons_gm"], effect=0.0)
    by_class = table.groupby("diagnosis")[[LEFT, RIGHT, "Pons_gm"]]
    table[[LEFT, RIGHT, "Pons_gm"]] += 10 - by_class.transform("mean")
    table[LEFT] *= 1.3
    sides = np.where(np.arange(200) % 20 < 14, "right", "left")
    return table.assign(side=np.where(table["diagnosis"].eq("PD"), sides, None))


@pytest.mark.parametrize(
    ("left", "right", "stem", "description"),
    [
        (LEFT, RIGHT, "Putamen_gm", "Putamen: grey matter"),
        ("Putamen_L_fdg_suvr", "Putamen_R_fdg_suvr", "Putamen_fdg_suvr", "Putamen: FDG uptake"),
        ("Left-Putamen", "Right-Putamen", "Putamen", "Putamen"),
        ("lh_insula_thickness", "rh_insula_thickness", "insula_thickness", "Insula: thickness"),
        ("lPut_GM_Vol", "rPut_GM_Vol", "Put_GM_Vol", "Put GM volume"),
        ("Volume of pons (left)", "Volume of pons (right)", "Volume of pons", "Volume of pons"),
    ],
)
def test_a_pair_becomes_its_mean(table, left, right, stem, description):
    cohort = build_study(
        table.rename(columns={LEFT: left, RIGHT: right}), hemispheres="mean"
    ).cohort
    assert list(cohort.features) == [f"{stem}_bilateral", "Pons_gm"]
    assert_allclose(cohort.features.iloc[:, 0], (table[LEFT] + table[RIGHT]) / 2)
    assert describe_feature(f"{stem}_bilateral", cohort.measures[0]) == f"{description}, bilateral"


def test_an_asymmetry_index_is_a_percentage_that_needs_no_tiv(table):
    table = table.assign(
        tiv=np.linspace(1300, 1700, 200), l_z=table[LEFT] - 13, r_z=table["Pons_gm"]
    )
    table.loc[0, [LEFT, RIGHT]], table.loc[1, "tiv"] = 0, np.nan
    table.loc[2, [LEFT, "l_z"]] = np.nan
    study = build_study(table, hemispheres="asymmetry", is_comparison=True)
    assert list_exclusions(study) == [("sub-002", "no feature has both hemispheres")]
    cohort, table = study.cohort, table.drop(2)
    expected = 200 * (table[LEFT] - table[RIGHT]) / (table[LEFT] + table[RIGHT])
    assert_allclose(cohort.features, np.column_stack([expected, table["l_z"] - table["r_z"]]))
    assert [measure.unit for measure in cohort.measures] == ["%", ""]
    assert cohort.default_covariates == ()
    assert "Pons_gm" in set(study.excluded_columns["column"])


@pytest.mark.parametrize("hemispheres", ["separate", "asymmetry"])
def test_only_a_contralateral_effect_is_found(table, hemispheres):
    def compute_findings():
        plan = plan_study(table, True, affected_side="side", hemispheres=hemispheres)
        return np.sign(find_differences(plan).significant.set_index("feature")["estimate"])

    assert compute_findings().empty
    table.loc[table["side"].eq("right"), LEFT] *= 0.9
    table.loc[table["side"].eq("left"), RIGHT] *= 0.9
    suffix = "asymmetry" if hemispheres == "asymmetry" else "contralateral"
    assert compute_findings()[f"Putamen_gm_{suffix}"] == -1


def test_classes_with_opposite_sides_do_not_differ_by_the_normal_asymmetry(table):
    table["side"] = np.where(table["diagnosis"].eq("PD"), "R", "L")
    assert find_differences(plan_study(table, True, affected_side="side")).significant.empty


def test_real_asymmetries_create_no_finding(real_data):
    table = sample_affected_sides(np.random.default_rng(0), "abide1_volumes")
    assert find_differences(plan_study(table, True, affected_side="side")).significant.empty


def test_controls_get_one_side_each_in_the_proportion_of_the_cases(table):
    table[LEFT] = table[RIGHT] * np.where(np.arange(200) < 100, 1.5, 0.5)
    visits = pd.concat([table.assign(visit="bl"), table.assign(visit="m12", side=None)])
    cohort = build_study(visits, affected_side="side", hemispheres="asymmetry", visits="all").cohort
    is_larger_left = cohort.ids["participant_id"] < "sub-100"
    is_right = cohort.features["Putamen_gm_asymmetry"].gt(0) == is_larger_left
    assert is_right.groupby(cohort.participant).nunique().eq(1).all()
    assert is_right[cohort.y == 1].mean() == 0.7
    assert is_right[cohort.y == 0].mean() == pytest.approx(0.7, abs=0.12)


@pytest.mark.parametrize(
    ("column", "values"),
    [("side", ["L", " Right", "both"]), ("DOMSIDE", [1, 2, 3]), ("side", ["left-sided", "r", "-"])],
)
def test_sides_are_read_as_people_write_them(table, column, values):
    expected = build_study(table, affected_side="side").cohort.features
    table[column] = (
        table.pop("side").fillna("").map(dict(zip(["left", "right", ""], values, strict=True)))
    )
    pd.testing.assert_frame_equal(
        build_study(table, affected_side=column).cohort.features, expected
    )


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (1, {}, "column 'side' holds '1'. Numeric codes for sides differ"),
        ("lfet", {}, "holds 'lfet'. That is not a side"),
        ("both", {}, "no participant is left or right"),
        ("L", {"affected_side": "onset"}, "names 'onset', which no table or sheet has"),
        ("L", {"hemispheres": "mean"}, "no effect on --hemispheres mean"),
        ("L", {"features": "*_L_*"}, "need pairs of left and right features"),
    ],
)
def test_bad_sides_are_explained(table, value, options, message):
    with pytest.raises((InputError, UsageError), match=message):
        build_study(table.assign(side=value), **{"affected_side": "side"} | options)


def test_a_participant_has_one_side(table):
    visits = pd.concat([table.assign(visit="bl"), table.assign(visit="m12", side="left")])
    with pytest.raises(InputError, match="sub-001 is both left and right"):
        build_study(visits, affected_side="side", visits="all")


def test_a_saved_model_applies_its_sides_to_each_row_alone(table, tmp_path):
    table.loc[table["side"].eq("right"), LEFT] *= 0.8
    table.loc[table["side"].eq("left"), RIGHT] *= 0.8
    options = {"affected_side": "side", "hemispheres": "asymmetry"}
    neurodx.train(table, tmp_path / "m", method="lda", jobs=1, **options)
    model, new = load_model(tmp_path / "m"), table.drop(columns="Pons_gm")
    predictions = neurodx.predict(model, new)
    expected = model.predict_resolved(build_study(table, **options).cohort.features, table[[]])
    assert_allclose(predictions["probability"], expected.probability)
    assert predictions.attrs["metrics"]["roc_auc"] > 0.75
    assert predictions["note"].str.contains("assigned at random").eq(table["side"].isna()).all()
    subset = new.iloc[20::-2].assign(side=None).set_index("participant_id")
    assert_allclose(model.predict(subset).probability, expected.probability[20::-2])
    anonymous = subset.reset_index(drop=True)
    assert model.predict(anonymous[3:4]).probability == model.predict(anonymous).probability[3]
    with pytest.raises(InputError, match=f"lacks {RIGHT}"):
        model.predict(new.drop(columns=RIGHT))
    with pytest.raises(InputError, match="has the model's affected side, 'side'"):
        neurodx.predict(model, new.drop(columns="side"))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"hemispheres": "mean"}, [0, 0]),
        ({"hemispheres": "asymmetry"}, [0, np.nan]),
        ({"affected_side": "side"}, [0, 1]),
    ],
)
def test_derived_features_are_drawn_on_their_side_of_the_map(table, options, expected):
    measures = build_study(table, features="Putamen*", **options).cohort.measures
    (by_label,) = build_region_maps(zip(measures, [0, 1], strict=False)).values()
    labels = [atlas.region_names().index(f"Putamen_{side}") + 1 for side in "LR"]
    assert_allclose(by_label[labels], expected)


def test_a_map_of_a_contralateral_feature_is_not_marked_left_and_right():
    svg = plot_brain_map([(Measure("volume", "mm3", "Putamen_L", side="contralateral"), 1.0)], "")
    assert ">C<" in svg
    assert ">L<" not in svg


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ("a, b", ["a", "b"]),
        ("a*,!a", ["ab"]),
        ("[a,b]", ["a", "b"]),
        ("b,pons, total,ab", ["b", "ab", "pons, total"]),
        (["!pons, total", "!a*"], ["b"]),
    ],
)
def test_features_are_split_at_commas_outside_column_names(patterns, expected):
    table = simulate_table(20, ["a", "b", "ab", "pons, total"])
    assert list(build_study(table, features=patterns).cohort.features) == expected
