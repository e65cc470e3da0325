"""Pairs of left and right features, and the features that are derived from them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurodx.features import Side
from neurodx.study.data.cohort import Modality

# Patterns for the left side in a name of any case, and their counterparts, in order of precedence.
_SIDE_PATTERNS = {
    "left": "right",
    r"(?<![a-z])lh(?![a-z])": "rh",
    r"(?<![a-z])l(?![a-z])": "r",
    r"(^|(?<=:))l": "r",
}


def find_bilateral_pairs(names: Sequence[str]) -> NDArray[np.intp]:
    """Return the M x 2 indices of the left and the right features whose names differ by side."""
    return np.array([pair[:2] for pair in _iter_pairs(names)], np.intp).reshape(-1, 2)


def compute_asymmetry_percent(x: NDArray, pairs: NDArray[np.intp]) -> NDArray:
    """Return left minus right, in percent of their mean, for each row of `x` and each pair."""
    left, right = x[:, pairs[:, 0]], x[:, pairs[:, 1]]
    return 200 * (left - right) / np.where(left + right > 0, left + right, np.nan)


def get_name_suffix(side: Side) -> str:
    return "_asymmetry" if " - " in side else f"_{side}"


@dataclass(frozen=True)
class Pair:
    left: str
    right: str
    # The name of either without its side.
    stem: str
    # Whether its asymmetry is in percent of its mean. If values can be negative, it is their
    # difference.
    is_relative: bool = True
    # The mean asymmetry, which is subtracted before the hemispheres are swapped.
    normal_asymmetry: float = 0.0


def list_pairs(modality: Modality) -> list[Pair]:
    names, prefix = modality.features, f"{modality.name}:"
    pairs = list(_iter_pairs([name.removeprefix(prefix) for name in names]))
    return [
        Pair(names[left], names[right], prefix * names[left].startswith(prefix) + stem)
        for left, right, stem in pairs
    ]


@dataclass(frozen=True)
class HemisphereTransform:
    """Replaces each pair of left and right features by one feature for each of `sides`."""

    # The input. A feature that is in no pair is passed through.
    sources: tuple[Modality, ...]
    pairs: tuple[Pair, ...]
    sides: tuple[Side, ...]
    # The proportion of right among the known affected sides. None if they are not used.
    right_proportion: float | None = None
    # The seed from which a participant without an affected side is assigned one.
    seed: int = 0

    @cached_property
    def modalities(self) -> tuple[Modality, ...]:
        """The output."""
        by_left, rights = {pair.left: pair for pair in self.pairs}, {p.right for p in self.pairs}
        modalities = []
        for source in self.sources:
            inputs, outputs = dict(zip(source.features, source.measures, strict=True)), []
            for name, measure in inputs.items():
                if pair := by_left.get(name):
                    for side in self.sides:
                        output = replace(measure, side=side)
                        if output.is_asymmetry and pair.is_relative:
                            output = replace(output, unit="%")
                        outputs.append((pair.stem + get_name_suffix(side), output))
                elif name not in rights:
                    outputs.append((name, measure))
            names, measures = zip(*outputs, strict=True)
            modalities.append(replace(source, features=names, measures=measures))
        return tuple(modalities)

    def compute_asymmetry(self, features: pd.DataFrame) -> NDArray:
        """Return the N x pairs asymmetries, left minus right."""
        left, right = self._get_pair_values(features)
        indices = np.arange(2 * len(self.pairs)).reshape(2, -1).T
        percent = compute_asymmetry_percent(np.hstack([left, right]), indices)
        return np.where([pair.is_relative for pair in self.pairs], percent, left - right)

    def transform(self, features: pd.DataFrame, is_right_affected: NDArray | None) -> pd.DataFrame:
        """Return the output features, omitting a modality whose columns `features` lacks."""
        left, right = self._get_pair_values(features)
        mean, normal = (left + right) / 2, np.array([p.normal_asymmetry for p in self.pairs])
        # The left hemisphere is contralateral to the right side of the body.
        sign = 1 if is_right_affected is None else np.where(is_right_affected, 1, -1)[:, None]
        scale = np.where([pair.is_relative for pair in self.pairs], mean / 100, 1)
        difference = sign * (left - right - normal * scale)
        by_suffix = {
            "_bilateral": mean,
            "_asymmetry": sign * (self.compute_asymmetry(features) - normal),
            "_contralateral": mean + difference / 2,
            "_ipsilateral": mean - difference / 2,
        }
        columns = dict(features.items()) | {
            pair.stem + suffix: values
            for suffix in map(get_name_suffix, self.sides)
            for pair, values in zip(self.pairs, by_suffix[suffix].T, strict=True)
        }
        names = [
            name
            for source, output in zip(self.sources, self.modalities, strict=True)
            if source.features[0] in features
            for name in output.features
        ]
        return pd.DataFrame({name: columns[name] for name in names}, features.index)

    def _get_pair_values(self, features: pd.DataFrame) -> list[NDArray]:
        names = [pair.left for pair in self.pairs] + [pair.right for pair in self.pairs]
        return np.hsplit(features.reindex(columns=names).to_numpy(dtype=float), 2)


def _iter_pairs(names: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """Yield the indices of each left feature and of its right, and their name without the side."""
    indices = {name.casefold(): index for index, name in enumerate(names)}
    for left, name in enumerate(names):
        for pattern, counterpart in _SIDE_PATTERNS.items():
            if not (match := re.search(pattern, name, re.IGNORECASE)):
                continue
            before, after = name[: match.start()], name[match.end() :]
            if (right := indices.get(f"{before}{counterpart}{after}".casefold())) is not None:
                if before.endswith("("):
                    after = re.sub(r"(?i)^( hemisphere)?\)", "", after)
                yield left, right, (before.rstrip("_-. (") + after).strip("_-. ")
                break
