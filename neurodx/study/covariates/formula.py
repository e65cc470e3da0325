"""The model formula of `compare`, which formulaic parses and evaluates.

formulaic executes a formula as Python. So a formula is never a setting, which a TOML file or a
model file could supply.
"""

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy from formulaic import Formula, SimpleFormula
lazy from formulaic.parser.algos import tokenize
lazy from formulaic.parser.types import Factor, Term
lazy from formulaic.transforms import TRANSFORMS
lazy from formulaic.utils.code import sanitize_variable_names

from neurodx.errors import UsageError
from neurodx.study.data.columns import LABEL, get_role, normalize_column_name

_EXAMPLE = "as in 'diagnosis * age + C(site)'"
# An alias is evaluated lazily. A dataclass would evaluate the annotation, and import formulaic.
type Terms = tuple[Term, ...]


@dataclass(frozen=True)
class ModelFormula:
    """The right-hand side of each feature's model. Columns are spelled as in `text`."""

    text: str
    # Without the intercept, which every model has.
    terms: Terms
    target: str

    @property
    def factors(self) -> list[Factor]:
        return list(dict.fromkeys(factor for term in self.terms for factor in term.factors))

    @property
    def covariates(self) -> list[str]:
        return [column for column in list_columns(self.factors) if column != self.target]

    def is_categorical(self, column: str) -> bool:
        """Return whether `column` is used only as the argument of C()."""
        factors = (factor for factor in self.factors if column in list_columns([factor]))
        return all(_get_categorical_column(factor) == column for factor in factors)


@dataclass(frozen=True)
class EncodedFactor:
    label: str
    values: NDArray  # N x columns
    # The levels of a categorical factor. With two, `values` is 1 higher in the second.
    levels: tuple[str, ...] = ()


def parse_formula(text: str, target: str | None) -> ModelFormula:
    """Parse and validate `text`. Without a `target`, it is the column named like a diagnosis."""
    try:
        parsed, tokens = Formula(text), list(tokenize(text))
    except Exception as error:
        raise UsageError(f"--formula {text!r} is invalid: {_summarize_error(error)}") from error
    if not isinstance(parsed, SimpleFormula):
        raise UsageError(
            f"--formula takes only the right-hand side of one model, {_EXAMPLE}. "
            "Each feature is the response."
        )
    for base, operator in pairwise(tokens):
        if operator.token in ("^", "**") and base.token != ")":
            raise UsageError(
                f"In --formula, {operator.token} crosses terms and is not a power. "
                f"Write poly({base.token}, 2) or I({base.token}**2)."
            )
    terms = tuple(term for term in parsed if term.degree)
    columns = list_columns(factor for term in terms for factor in term.factors)
    if target:
        matches = [n for n in columns if normalize_column_name(n) == normalize_column_name(target)]
    else:
        matches = [name for name in columns if get_role(name) == LABEL]
    if not matches:
        raise UsageError(
            f"--formula {text!r} lacks the target, {target or 'diagnosis'}. Include it, "
            f"{_EXAMPLE}, or name the column to test with --target."
        )
    if len(terms) == len(parsed):
        raise UsageError("--formula needs its intercept. Remove the '- 1' or '0 +'.")
    for term in terms:
        _check_term(term, terms, matches[0])
    return ModelFormula(text, terms, matches[0])


def list_columns(factors: Iterable[Factor]) -> list[str]:
    """Return the columns that `factors` use. formulaic's own list omits those inside splines."""
    columns = []
    for factor in factors:
        expression, aliases = _parse_factor(factor)
        nodes = list(ast.walk(expression))
        callees = [node.func for node in nodes if isinstance(node, ast.Call)]
        # The other names that are not columns: np, contr, and contrast classes such as Sum.
        columns += [
            aliases.get(node.id, node.id)
            for node in nodes
            if isinstance(node, ast.Name)
            and node not in callees
            and not (node.id in ("np", "contr") or isinstance(TRANSFORMS.get(node.id), type))
        ]
    return list(dict.fromkeys(columns))


def encode_term_columns(terms: Iterable[Term], data: pd.DataFrame) -> list[NDArray]:
    """Return the design columns of each of `terms`, in a model that has an intercept."""
    matrix = _evaluate_terms(terms := list(terms), data)
    return [matrix.to_numpy(float)[:, matrix.model_spec.term_indices[term]] for term in terms]


def encode_factor(factor: Factor, data: pd.DataFrame) -> EncodedFactor:
    """Return the centred design columns of `factor`."""
    matrix = _evaluate_terms([Term([factor])], data)
    values = matrix.to_numpy(float)[:, 1:]
    if not np.ptp(values, axis=0).any():
        raise UsageError(
            f"In --formula, {factor.expr} is the same for everyone. "
            "Text is compared in upper case, as in I(site == 'YORK')."
        )
    state = matrix.model_spec.factor_contrasts.get(factor)
    levels = tuple(map(str, state.levels)) if state else ()
    if len(levels) == 2:
        values = values / np.diff(np.ravel(state.get_coding_matrix()))
    label = _get_categorical_column(factor) or factor.expr.replace("`", "")
    return EncodedFactor(label, values - values.mean(axis=0), levels)


def _evaluate_terms(terms: list[Term], data: pd.DataFrame) -> pd.DataFrame:
    try:
        with np.errstate(all="ignore"):
            formula = SimpleFormula([*Formula("1"), *terms])
            matrix = formula.get_model_matrix(data, context={}, na_action="ignore")
        is_finite = np.isfinite(matrix.to_numpy(float)).all(axis=0)
    except Exception as error:
        # The user's expression can raise any exception type.
        raise UsageError(f"--formula cannot be evaluated: {_summarize_error(error)}") from error
    if not is_finite.all():
        name = matrix.columns[~is_finite][0]
        raise UsageError(f"In --formula, {name} is infinite or undefined for some participants.")
    return matrix


def _check_term(term: Term, terms: Terms, target: str) -> None:
    """Raise UsageError unless `term` lacks `target`, or is a product with all its margins."""
    columns = [list_columns([factor]) for factor in term.factors]
    if not all(columns):
        raise UsageError(f"In --formula, {term} names no column. Put an unusual name in backticks.")
    if not (with_target := [names for names in columns if target in names]):
        return
    if with_target != [[target]]:
        raise UsageError(
            f"In --formula, {term} mixes {target} with a column inside one expression. "
            "Write an interaction with *."
        )
    for factor in term.factors:
        margin = Term(other for other in term.factors if other != factor)
        if margin.degree and margin not in terms:
            raise UsageError(
                f"--formula has {term} without {margin}, so its test would depend on the coding "
                "of the columns. Write the interaction with *."
            )


def _parse_factor(factor: Factor) -> tuple[ast.expr, dict[str, str]]:
    """Return a factor's syntax tree, and the column for which each alias in it stands."""
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        return ast.Name("column"), {"column": factor.expr}
    aliases: dict[str, str] = {}
    return ast.parse(sanitize_variable_names(factor.expr, {}, aliases), mode="eval").body, aliases


def _get_categorical_column(factor: Factor) -> str | None:
    """Return the column of a factor of the form C(column, ...)."""
    match _parse_factor(factor):
        case ast.Call(func=ast.Name(id="C"), args=[ast.Name(id=name), *_]), aliases:
            return aliases.get(name, name)
    return None


def _summarize_error(error: Exception) -> str:
    """Return the first line, since the others repeat the formula with terminal colour codes."""
    return str(error).partition("\n")[0].removesuffix(".") + "."
