"""Features' names and values in plain words."""

import re
from dataclasses import replace

import numpy as np

from neurodx.atlas import CORTEX_NAMES
from neurodx.features import Measure
from neurodx.study.data.hemispheres import get_name_suffix

# The AAL+8 regions and standard measures whose names are not already words, without their side.
_REGION_NAMES = {
    "Precentral": "precentral gyrus",
    "Frontal_Sup": "superior frontal gyrus",
    "Frontal_Sup_Orb": "superior frontal gyrus, orbital part",
    "Frontal_Mid": "middle frontal gyrus",
    "Frontal_Mid_Orb": "middle frontal gyrus, orbital part",
    "Frontal_Inf_Oper": "inferior frontal gyrus, opercular part",
    "Frontal_Inf_Tri": "inferior frontal gyrus, triangular part",
    "Frontal_Inf_Orb": "inferior frontal gyrus, orbital part",
    "Rolandic_Oper": "Rolandic operculum",
    "Supp_Motor_Area": "supplementary motor area",
    "Olfactory": "olfactory cortex",
    "Frontal_Sup_Medial": "superior frontal gyrus, medial part",
    "Frontal_Med_Orb": "medial orbitofrontal cortex",
    "Rectus": "gyrus rectus",
    "Cingulum_Ant": "anterior cingulate gyrus",
    "Cingulum_Mid": "middle cingulate gyrus",
    "Cingulum_Post": "posterior cingulate gyrus",
    "ParaHippocampal": "parahippocampal gyrus",
    "Calcarine": "calcarine cortex",
    "Lingual": "lingual gyrus",
    "Occipital_Sup": "superior occipital gyrus",
    "Occipital_Mid": "middle occipital gyrus",
    "Occipital_Inf": "inferior occipital gyrus",
    "Fusiform": "fusiform gyrus",
    "Postcentral": "postcentral gyrus",
    "Parietal_Sup": "superior parietal lobule",
    "Parietal_Inf": "inferior parietal lobule",
    "SupraMarginal": "supramarginal gyrus",
    "Angular": "angular gyrus",
    "Heschl": "Heschl's gyrus",
    "Temporal_Sup": "superior temporal gyrus",
    "Temporal_Pole_Sup": "temporal pole, superior part",
    "Temporal_Mid": "middle temporal gyrus",
    "Temporal_Pole_Mid": "temporal pole, middle part",
    "Temporal_Inf": "inferior temporal gyrus",
    "total_gm": "all grey matter",
    "total_wm": "all white matter",
    "total_csf": "all CSF",
    "cortex_gm": "cerebral cortex",
    "wm_hypointensities": "white-matter hypointensities",
    "midbrain_area_mm2": "midsagittal area of the midbrain",
    "pons_area_mm2": "midsagittal area of the pons",
    "mcp_width_mm": "width of the middle cerebellar peduncle",
    "scp_width_mm": "width of the superior cerebellar peduncle",
    "midbrain_pons_ratio": "midbrain-to-pons area ratio",
    "mrpi": "MR parkinsonism index",
}
_CORTEX_NAMES = {"bankssts": "banks of the superior temporal sulcus"}
_CORTEX_PREFIXES = re.compile(
    "(caudal|rostral|anterior|posterior|superior|inferior|middle|medial|lateral|isthmus|pars"
    "|transverse|(?:frontal|temporal)(?=pole))"
)
_TISSUE_NAMES = {"gm": "grey matter", "wm": "white matter", "csf": "CSF"}
# FreeSurfer's abbreviations.
_WORDS = {"lh": "left", "rh": "right", "inf": "inferior", "lat": "lateral", "vent": "ventricle"}
_WORDS |= {"meanthickness": "mean cortical"}
_WORDS |= {"cc": "corpus callosum", "vol": "volume", "gm": "GM", "wm": "WM", "csf": "CSF"}
_UNITS = {"mm3": "mm³", "mm2": "mm²"}


def describe_feature(name: str, measure: Measure) -> str:
    """Return, for example, "Left superior frontal gyrus: grey matter" for Frontal_Sup_L_gm."""
    if measure.side:
        stem = name.removesuffix(get_name_suffix(measure.side))
        text = describe_pair(describe_feature(stem, replace(measure, side="")))
        return f"{text}, {'asymmetry' if measure.is_asymmetry else measure.side}"
    if measure.region in CORTEX_NAMES:
        side, _, region = measure.region.partition("_")
        text = f"{_WORDS[side]} {_CORTEX_NAMES.get(region) or _CORTEX_PREFIXES.sub(r'\1 ', region)}"
        return text[:1].upper() + text[1:] + f": {measure.kind}" * (measure.kind != "number")
    is_regional = measure.region and measure.kind in ("tissue volume", "uptake")
    stem = measure.region if is_regional else name
    side = {"_L": "left ", "_R": "right "}.get(stem[-2:], "")
    stem = stem[:-2] if side else stem
    words = (_WORDS.get(word.lower(), _normalize_case(word)) for word in re.split(r"[_. -]+", stem))
    text = side + (_REGION_NAMES.get(stem) or " ".join(words))
    if is_regional and measure.of:
        text += f": {_TISSUE_NAMES.get(measure.of) or f'{measure.of.upper()} uptake'}"
    # A name in camel case, such as nWBV, keeps its case.
    return text if text[1:2].isupper() else text[:1].upper() + text[1:]


def describe_pair(left_description: str) -> str:
    """Return the description of a left feature without its side."""
    text = re.sub(r"(?i)^(left|l) | (left|l)\b", "", left_description, count=1)
    return text[:1].upper() + text[1:]


def format_unit(measure: Measure) -> str:
    return _UNITS.get(measure.unit, measure.unit)


def format_estimate(value: float, significant_digits: int = 4) -> str:
    """Round to `significant_digits`, or to an integer if `value` is large."""
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.{significant_digits}g}"


def choose_decimals(typical_values: np.ndarray) -> list[int]:
    """Return the decimal places that show each value with three significant digits or more."""
    magnitudes = np.floor(np.log10(np.maximum(np.nan_to_num(np.abs(typical_values)), 1e-6)))
    return list(np.maximum(2 - magnitudes, 0).astype(int).tolist())


def _normalize_case(word: str) -> str:
    """Lower a capitalised word, but not an acronym or a word in camel case."""
    return word.lower() if word.istitle() and len(word) > 1 else word
