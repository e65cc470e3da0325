"""The metadata of a feature: its kind, its unit, whether it scales with tiv, and its region."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from neurodx import atlas

type MeasureKind = Literal[
    "volume",
    "tissue volume",
    "area",
    "width",
    "thickness",
    "uptake",
    "ratio",
    "head size",
    "deviation",
    "number",
]
# How a feature was derived from a pair of left and right features, if it was.
type Side = Literal[
    "", "bilateral", "contralateral", "ipsilateral", "left - right", "contralateral - ipsilateral"
]

_BILATERAL_STRUCTURES = (
    *("Hippocampus", "Amygdala", "Caudate", "Putamen", "Pallidum", "Thalamus", "Accumbens"),
    *("Lateral_Ventricle", "Cerebellum"),
)
# The columns of measures.tsv after `tiv`, in order.
STRUCTURE_VOLUMES = (
    *("total_gm", "total_wm", "total_csf", "cortex_gm", "wm_hypointensities"),
    *("Brainstem", "Third_Ventricle", "Fourth_Ventricle"),
    *(f"{structure}_{side}" for structure in _BILATERAL_STRUCTURES for side in "LR"),
    *("Midbrain", "Pons", "Medulla", "Superior_Cerebellar_Peduncle"),
)
STRUCTURE_AREAS = ("midbrain_area_mm2", "pons_area_mm2")
STRUCTURE_WIDTHS = ("mcp_width_mm", "scp_width_mm")
STRUCTURE_RATIOS = ("midbrain_pons_ratio", "mrpi")
STRUCTURE_MEASURES = STRUCTURE_VOLUMES + STRUCTURE_AREAS + STRUCTURE_WIDTHS + STRUCTURE_RATIOS
# The columns of thickness.tsv, as FreeSurfer's aparcstats2table names them.
THICKNESS_MEASURES = tuple(
    f"{side}_{region}_thickness"
    for side in atlas.HEMISPHERES
    for region in (*atlas.CORTEX_REGIONS, "MeanThickness")
)
# The suffixes of the columns of a user's atlas, in order.
ATLAS_SUFFIXES = (*atlas.TISSUES, "thickness")


@dataclass(frozen=True)
class Measure:
    """What one column measures. The default is a plain number, about which nothing is assumed."""

    kind: MeasureKind = "number"
    unit: str = ""
    # The region's name in the AAL+8 or the Desikan-Killiany atlas, if it has one.
    region: str = ""
    # The tissue of a tissue volume, the tracer of an uptake, or what deviates.
    of: str = ""
    # If it has one, `kind` and `region` are those of the left feature of its pair.
    side: Side = ""

    @property
    def is_asymmetry(self) -> bool:
        return " - " in self.side

    @property
    def scales_with_tiv(self) -> bool:
        is_size = self.kind in ("volume", "tissue volume", "area", "width")
        return is_size and not self.is_asymmetry

    def is_adjusted_for_tiv(self, include_numbers: bool) -> bool:
        """Return whether it scales with tiv or, with `include_numbers`, is a plain number."""
        is_number = self.kind == "number" and not self.is_asymmetry
        return self.scales_with_tiv or (include_numbers and is_number)


def get_native_measure(column: str) -> Measure | None:
    """Return the measure of a column that `preprocess` writes, or None for any other column."""
    regions = atlas.region_names()
    if column == "tiv" or column in STRUCTURE_VOLUMES:
        return Measure("volume", "mm3", column if column in regions else "")
    if column in STRUCTURE_AREAS:
        return Measure("area", "mm2", column.partition("_")[0].capitalize())
    if column in STRUCTURE_WIDTHS:
        return Measure("width", "mm")
    if column in STRUCTURE_RATIOS:
        return Measure("ratio")
    if column in THICKNESS_MEASURES:
        region = column.removesuffix("_thickness")
        return Measure("thickness", "mm", region if region in atlas.CORTEX_NAMES else "")
    region, _, suffix = column.removesuffix("_suvr").rpartition("_")
    if region in regions and column.endswith("_suvr"):
        return Measure("uptake", "SUVR", region, suffix)
    if region in regions and suffix in atlas.TISSUES:
        return Measure("tissue volume", "mm3", region, suffix)
    return None


def list_atlas_measures(regions: Sequence[str]) -> dict[str, Measure]:
    """Return the columns of a user's atlas, in order, with their measures."""
    return {
        f"{region}_{suffix}": Measure("tissue volume", "mm3", of=suffix)
        if suffix in atlas.TISSUES
        else Measure("thickness", "mm")
        for suffix in ATLAS_SUFFIXES
        for region in regions
    }


def describe_columns(
    columns: Iterable[str], declared: Mapping[str, Measure]
) -> dict[str, dict[str, Any]]:
    """Return the `measures` of a table's sidecar, omitting ids and other unmeasured columns."""
    measures = {name: declared.get(name) or get_native_measure(name) for name in columns}
    return {
        name: {key: value for key, value in asdict(measure).items() if key != "side"}
        for name, measure in measures.items()
        if measure
    }
