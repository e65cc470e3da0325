"""The design matrix of `compare`, and the contrasts that are tested in it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy from formulaic.parser.types import Term
lazy from scipy.linalg import block_diag, khatri_rao

from neurodx.errors import UsageError
from neurodx.study.covariates.formula import (
    EncodedFactor,
    ModelFormula,
    encode_factor,
    encode_term_columns,
    list_columns,
)
from neurodx.study.covariates.terms import build_covariate_term
from neurodx.study.data.columns import TIV_COLUMN
from neurodx.study.data.dataset import Dataset
from neurodx.study.data.target import ContinuousTarget, Target
from neurodx.study.fit.design import StudyDesign

# The target's name among the variables of a design column. No covariate has this name.
TARGET = ""
# The variables of a term, and its N x m design columns.
type Block = tuple[frozenset[str], NDArray]
# The factors of a term: that of the target, then those that it interacts with.
type Product = list[EncodedFactor]


@dataclass(frozen=True)
class Contrast:
    """A null hypothesis: that `weights` times the coefficients is zero."""

    name: str
    # q x p. More than one row makes a joint test.
    weights: NDArray
    # The key of the target's `contrasts` that it belongs to.
    target_contrast: str
    # The covariates that the target interacts with. Each such set is one family of tests.
    moderators: tuple[str, ...] = ()
    # An estimate is a slope on each of `slopes`, and a difference within each of `differences`.
    slopes: tuple[str, ...] = ()
    differences: tuple[tuple[str, str], ...] = ()

    @property
    def is_joint(self) -> bool:
        return len(self.weights) > 1

    @property
    def has_correlation(self) -> bool:
        """Whether its effect size is a partial correlation, and not Cohen's d."""
        return bool(self.slopes or self.moderators)


@dataclass(frozen=True)
class ComparisonDesign:
    # N x p, with the intercept first.
    matrix: NDArray
    # For each column, the covariates that it depends on, and TARGET.
    variables: list[frozenset[str]]
    contrasts: list[Contrast]


def build_comparison_design(
    plan: StudyDesign, rows: Dataset, include_tiv: bool, training: Dataset | None = None
) -> ComparisonDesign:
    """Return the design of `rows`: the formula or the target, then the other covariates.

    Those covariates have the knots and levels of `training`, which by default is `rows`.
    """
    names = [name for name in rows.covariates if include_tiv or name != TIV_COLUMN]
    if formula := plan.formula:
        columns = {name: plan.resolve_covariate(name, "--formula") for name in formula.covariates}
        columns = {column: name for column, name in columns.items() if name in names}
        products, blocks = _encode_formula(formula, rows, columns)
        names = [name for name in names if name not in columns.values()]
    else:
        products, blocks = {(): [[_encode_target(rows)]]}, []
    for name in names:
        term = build_covariate_term(name, (training or rows).covariates[name], min_level_size=1)
        blocks.append((frozenset([name]), term.build_design(rows.covariates[name])))

    tested: list[Block] = [(frozenset(), np.ones((len(rows.x), 1)))]
    tested += [
        (frozenset([TARGET, *moderators]), np.hstack([*map(_multiply_factors, group)]))
        for moderators, group in products.items()
    ]
    variables = [names for names, values in (*tested, *blocks) for _ in values.T]
    contrasts = []
    for (moderators, group), (term_variables, _) in zip(products.items(), tested[1:], strict=True):
        selection = np.eye(len(variables))[
            [names in (term_variables, set()) for names in variables]
        ]
        contrasts += [
            replace(contrast, weights=contrast.weights @ selection)
            for contrast in _build_contrasts(rows.target, moderators, group)
        ]
    matrix = np.hstack([values for _, values in (*tested, *blocks)])
    return ComparisonDesign(matrix, variables, contrasts)


def _encode_target(rows: Dataset) -> EncodedFactor:
    values = rows.target.build_design(rows.y)
    return EncodedFactor(rows.target.title, values - values.mean(axis=0), rows.target.class_names)


def _encode_formula(
    formula: ModelFormula, rows: Dataset, columns: dict[str, str]
) -> tuple[dict[tuple[str, ...], list[Product]], list[Block]]:
    """Return the target's terms, grouped by their moderators, and the other terms' columns.

    `columns` maps the formula's names to covariates. A term with any other column is omitted.
    """
    data = pd.DataFrame({formula.target: rows.y})
    for column, name in columns.items():
        values = pd.Series(rows.covariates[name])
        is_continuous = values.dtype.kind == "f"
        # Only tiv can be missing, in rows that lack the features that are adjusted for it.
        data[column] = (
            values.fillna(values.median()) if is_continuous else pd.Categorical(values.str.upper())
        )
    encoded = {}
    for factor in formula.factors:
        if (names := list_columns([factor])) == [formula.target] and rows.target.class_names:
            if factor.expr.replace("`", "") not in (formula.target, f"C({formula.target})"):
                raise UsageError(
                    f"In --formula, write {formula.target} instead of {factor.expr}. "
                    "--classes sets its classes, and the first is the reference."
                )
            encoded[factor] = _encode_target(rows)
        elif set(names) <= set(data):
            encoded[factor] = encode_factor(factor, data)

    products: dict[tuple[str, ...], list[Product]] = defaultdict(list)
    others: dict[Term, frozenset[str]] = {}
    for term in (term for term in formula.terms if set(term.factors) <= encoded.keys()):
        names = list_columns(term.factors)
        covariates = sorted({columns[name] for name in names if name != formula.target})
        if formula.target in names:
            order = sorted(term.factors, key=lambda item: list_columns([item]) != [formula.target])
            products[tuple(covariates)].append([encoded[factor] for factor in order])
        else:
            others[term] = frozenset(covariates)
    return products, list(zip(others.values(), encode_term_columns(others, data), strict=True))


def _multiply_factors(factors: Product) -> NDArray:
    """Return the row-wise Kronecker product of the factors' columns."""
    return reduce(khatri_rao, (factor.values.T for factor in factors)).T


def _build_contrasts(
    target: Target, moderators: tuple[str, ...], terms: list[Product]
) -> list[Contrast]:
    """Return the contrasts of `terms`, with weights on the intercept and on their columns.

    Terms in the same variables, such as age and I(age**2), are tested jointly: the coefficient of
    one alone would depend on the origin of its variable.
    """
    if moderators and len(target.class_names) == 1:
        return []
    widths = [int(np.prod([factor.values.shape[1] for factor in term[1:]])) for term in terms]
    interaction = _join_labels(" x ".join(map(_label_moderator, term[1:])) for term in terms)
    slopes = tuple(factor.label for factor in terms[0] if not factor.levels)
    differences = tuple((item.levels[1], item.levels[0]) for item in terms[0][1:] if item.levels)
    contrasts = []
    for key, target_weights in target.contrasts.items():
        if isinstance(target, ContinuousTarget):
            name = _join_labels(term[0].label for term in terms)
            weights = np.eye(sum(_multiply_factors(term).shape[1] for term in terms))
        else:
            name = f"({key})" if moderators else key
            weights = block_diag(*(np.kron(target_weights[1:], np.eye(n)) for n in widths))
        weights = np.column_stack([np.full(len(weights), target_weights[0]), weights])
        classes = [target.class_names[index] for index in target.class_pairs.get(key, ())]
        pairs = ((classes[1], classes[0]), *differences) if classes else differences
        name += f" x {interaction}" * bool(moderators)
        contrasts.append(Contrast(name, weights, key, moderators, slopes, pairs))
    return contrasts


def _label_moderator(factor: EncodedFactor) -> str:
    return factor.label + f" ({' - '.join(reversed(factor.levels))})" * (len(factor.levels) == 2)


def _join_labels(labels: Iterable[str]) -> str:
    first, *others = dict.fromkeys(labels)
    return f"({' + '.join([first, *others])})" if others else first
