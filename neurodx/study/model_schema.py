"""The schema of the model file: every part that it may hold, and the type of each field.

A change to a released format increments FORMAT_VERSION and adds a migration.
"""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from neurodx.learn import rules
from neurodx.learn.scaling import PowerScaling, Scaling
from neurodx.study.covariates.adjustment import ConfoundRegressor
from neurodx.study.covariates.terms import CovariateTerm
from neurodx.study.data.calibrators import LinearCalibrator
from neurodx.study.data.cohort import Modality
from neurodx.study.data.hemispheres import HemisphereTransform
from neurodx.study.data.target import BinaryTarget, ContinuousTarget, MulticlassTarget
from neurodx.study.model.harmonization import ReferenceDistribution
from neurodx.study.model.out_of_distribution import CovariateRange, OutOfDistributionDetector
from neurodx.study.model.scoring import Calibration, UncalibratedModel
from neurodx.study.model.trained import Model
from neurodx.study.normative.centile_model import CentileModel, DesignEncoder
from neurodx.study.normative.distribution import PowerTransform
from neurodx.study.normative.mixed_model import MixedModel
from neurodx.study.normative.reference import Folds, NormativeModel
from neurodx.study.settings import StudySettings

FORMAT_VERSION = 3
# Field types: a numeric array, and a nested part or list of parts. Any other type is plain JSON.
ARRAY, PART = "array", "part"


def _define_array_fields(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), ARRAY)


PARTS: dict[str, tuple[type, dict[str, Any]]] = {
    "model": (
        Model,
        {
            "method": str,
            "target": PART,
            "people": tuple[int, ...],
            "modalities": tuple[Modality, ...],
            "settings": StudySettings,
            "tuned": dict[str, float],
            "training_metrics": dict[str, float],
            "notes": tuple[str, ...],
            "version": str,
            "scorer": PART,
            "calibration": PART,
            "usual_range": PART,
            "feature_importance": ARRAY,
            "reference": PART,
            "covariate_range": PART,
            "named_columns": dict[str, str],
            "checks_tiv": bool,
            "imputes_out_of_range": bool,
            "hemispheres": HemisphereTransform | None,
        },
    ),
    "two_classes": (BinaryTarget, {"names": tuple[str, str]}),
    "classes": (MulticlassTarget, {"names": tuple[str, ...]}),
    "quantity": (ContinuousTarget, {"name": str}),
    "scorer": (UncalibratedModel, {"adjustment": PART, "rules": PART}),
    "adjustment": (ConfoundRegressor, {"scaling": PART, "effects": PART, "center": ARRAY}),
    "effect": (
        CovariateTerm,
        {"covariate": str, "levels": tuple[str, ...] | None, "center": float}
        | {
            "reach": float | None,
            "knots": tuple[float, ...],
            "spline": Literal["natural", "linear"],
        }
        | _define_array_fields("coefficients spreads"),
    ),
    "calibration": (
        Calibration,
        _define_array_fields("patterns prior limits")
        | dict.fromkeys(("lines", "effects", "predictors"), PART),
    ),
    "lines": (LinearCalibrator, _define_array_fields("slopes offset intercept margin trend")),
    "usual_range": (
        OutOfDistributionDetector,
        {"scaling": PART, "adjustment": PART} | _define_array_fields("modality limits bounds"),
    ),
    "reference": (
        ReferenceDistribution,
        _define_array_fields("coefficients spread") | {"demographics": PART},
    ),
    "covariate_range": (CovariateRange, {"acquisition": PART, "ages": tuple[float, float] | None}),
    "scaling": (Scaling, _define_array_fields("center scale")),
    "power_scaling": (PowerScaling, {"before": PART, "power": ARRAY, "after": PART}),
    "scaled": (rules.ScaledRule, {"scaling": PART, "rule": PART}),
    "columns": (rules.ColumnsRule, {"mask": ARRAY, "rule": PART}),
    "mean": (rules.SumRule, {"rules": PART, "gains": tuple[float, ...]}),
    "linear": (rules.LinearRule, {"weights": ARRAY, "intercept": float, "clip": bool}),
    "cleaned": (
        rules.CleanedRule,
        _define_array_fields("weights mean factor thresholds") | {"intercept": float},
    ),
    "kernel": (rules.KernelRule, _define_array_fields("weights means modality intercepts")),
    "fourier": (
        rules.FourierRule,
        _define_array_fields("weights frequencies cosines sines") | {"intercept": float},
    ),
    "pattern": (rules.PatternRule, _define_array_fields("patterns weights intercepts modality")),
    "encoded": (rules.EncodedRule, {"encoder": PART, "rule": PART, "slopes": ARRAY}),
    "encoder": (rules.Encoder, _define_array_fields("weights offsets") | {"activation": str}),
    "normative_model": (
        NormativeModel,
        {
            "modalities": tuple[Modality, ...],
            "control_count": int,
            "version": str,
            "extreme_count_limit": int,
            "centiles": PART,
            "covariate_range": PART,
        }
        | _define_array_fields("columns pairs uses_tiv row_hashes"),
    ),
    "folds": (
        Folds,
        {"checksum": str, "models": PART, "participant_folds": dict[str, int], "hash_folds": ARRAY},
    ),
    "centiles": (
        CentileModel,
        dict.fromkeys(("encoder", "transform", "location", "log_scale"), PART) | {"shape": ARRAY},
    ),
    "design_encoder": (DesignEncoder, {"terms": PART, "site": PART, "basis": ARRAY}),
    "power_transform": (PowerTransform, _define_array_fields("unit power center scale minimum")),
    "mixed_model": (
        MixedModel,
        _define_array_fields(
            "coefficients covariance site_effects site_variances site_covariances"
        ),
    ),
}


def migrate_from_1(kind: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Convert a part's fields to format 2 without changing its scores. Nested parts are decoded."""
    match kind:
        case "effect":
            if fields["levels"] is None:  # Add the missing indicator's coefficient, 0.
                fields["coefficients"] = np.pad(fields["coefficients"], [(0, 1), (0, 0)])
            return fields | {"reach": None, "knots": (), "spreads": None}
        case "mean":
            return fields | {"gains": [1 / len(fields["rules"])] * len(fields["rules"])}
        case "scorer":
            adjustment = ConfoundRegressor(effects=fields["effects"])
            return {"adjustment": adjustment, "rules": (fields["rule"],)}
        case "calibration":
            slopes = fields["slopes"]
            offsets = fields["offsets"][:, None]
            prevalence = fields["prior"]
            if not 0 < prevalence < 1:
                raise ValueError("the prior is not between 0 and 1")
            lines = LinearCalibrator(
                slopes[:, None, None], offsets, 0 * offsets, 0 * slopes, 0 * slopes
            )
            prior = np.array([1 - prevalence, prevalence])
            return {"patterns": fields["patterns"], "lines": lines, "prior": prior, "effects": ()}
        case "usual_range":
            center, scale = fields["scaling"].center, fields["scaling"].scale
            low = np.where(center > 3 * scale, center / 100, center - 100 * scale)
            return fields | {"bounds": np.array([low, center + 100 * scale]), "adjustment": None}
        case "model":
            detector = replace(fields["usual_range"], adjustment=fields["scorer"].adjustment)
            target, auc = BinaryTarget(tuple(fields.pop("classes"))), fields.pop("training_auc")
            added = {"target": target, "training_metrics": {"roc_auc": auc}, "reference": None}
            return fields | added | {"usual_range": detector}
    return fields


def migrate_from_2(kind: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Add the fields of format 3, with the values under which a part scores the same."""
    # Only a model that was trained as format 1 has no reference distribution.
    has_reference = fields.get("reference") is not None
    input_rules = {"checks_tiv": has_reference, "imputes_out_of_range": has_reference}
    added: dict[str, dict[str, Any]] = {
        "effect": {"spline": "linear"},
        "calibration": {"limits": None, "predictors": ()},
        "reference": {"demographics": ()},
        "model": {"covariate_range": None, "named_columns": {}, "hemispheres": None, **input_rules},
    }
    return fields | added.get(kind, {})


MIGRATIONS = (migrate_from_1, migrate_from_2)
