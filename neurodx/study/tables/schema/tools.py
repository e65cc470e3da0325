"""The column names of other tools' exports. To support another tool, add a row to TOOLS."""

from dataclasses import dataclass, replace

from neurodx.atlas import CORTEX_REGIONS, TISSUES
from neurodx.features import Measure

VOLUME_MM3, AREA_MM2 = Measure("volume", "mm3"), Measure("area", "mm2")
TISSUE_ML, THICKNESS_MM = Measure("tissue volume", "ml"), Measure("thickness", "mm")
RATIO = Measure("ratio")


@dataclass(frozen=True)
class Tool:
    """One tool's naming convention.

    A pattern must match a whole name, normalised by `normalize_column_name` or in snake case, so
    names rewritten by R or janitor match too. The groups `side` and `region` identify a nucleus.
    """

    name: str
    # By pattern, what a column measures. The first match applies.
    measures: dict[str, Measure]
    # Patterns for any one column, the id column, and the file's stem. The tool applies to a table
    # that matches one of them, or to every table if it has none.
    signature_column: str = ""
    id_column: str = ""
    file_stem: str = ""
    # Columns that count a surface reconstruction's defects, and are not features.
    quality_counts: str = ""
    # Columns that are lower bounds on the intracranial volume. Those of one tuple are summed.
    brain_volumes: tuple[tuple[str, ...], ...] = ()
    # Whether other tools use the same names with another unit, which is then inferred from values.
    has_ambiguous_unit: bool = False


_NUCLEUS = "(?P<region>hippocampus|amygdala|caudate|putamen|pallidum|thalamus)"
ASEG_COLUMNS = (
    rf"(?P<side>left|right){_NUCLEUS}(proper)?"
    r"|(left|right)((inferior)?lateralventricle|inflatvent|cereb(ellum|ral)(whitematter|cortex)"
    r"|accumbensarea|ventraldc|vessel|choroidplexus)|(left|right)?(non)?wmhypointensities"
    r"|(3rd|4th|5th)ventricle|opticchiasm|cc(mid)?(anterior|posterior)|cccentral"
    r"|([lr]h)?(cortex|c[a-z]+whitematter)vol|ventriclechoroidvol"
    r"|(subcortgray|totalgray|supratentorial|brainseg|mask)vol(notvent(surf|vox)?)?"
)
APARC_COLUMNS = r"[lr]h_.+_(volume|area|thickness|meancurv)"
_CORTEX_REGION = f"(?P<region>{'|'.join(CORTEX_REGIONS)})"
# A Desikan-Killiany region, as FreeSurfer, ANTs and ENIGMA name it, and as UK Biobank does.
CORTEX_COLUMNS = (
    rf"(ctx)?(?P<side>left|right|[lr]h?){_CORTEX_REGION}(thickness|volume|area|thickavg|surfavg)?",
    rf"(meanthickness|area|volume)of{_CORTEX_REGION}(?P<side>left|right)hemisphere.*",
)
# Columns that are divided by the intracranial volume.
TIV_RATIO_COLUMNS = r".+toetiv(wholebrain.*)?"

# In order of precedence.
TOOLS = (
    Tool("FreeSurfer intensities", {".+": Measure()}, id_column="measure(mean|std)"),
    Tool("CAT12 thickness", {".+": THICKNESS_MM}, file_stem=".*roi_.*_thickness.*"),
    *(
        Tool("CAT12 volumes", {".+": replace(TISSUE_ML, of=name)}, file_stem=f".*roi_.*_v{name}.*")
        for name in TISSUES
    ),
    Tool(
        "Neuromorphometrics",
        {
            r"(left|right).+|(3rd|4th)ventricle|brainstem|csf|opticchiasm"
            r"|cerebellarvermallobules.+": TISSUE_ML
        },
        signature_column="(left|right)(acgganteriorcingulategyrus|cerebellumexterior)",
        has_ambiguous_unit=True,
    ),
    Tool(
        "UK Biobank",
        {
            r"volumeratioof.+|volumeof.+normalisedforheadsize.*": RATIO,
            rf"volumeof{_NUCLEUS}(proper)?(?P<side>left|right).*|volumeof.+": VOLUME_MM3,
            r"areaof.+": AREA_MM2,
            r"meanthicknessof.+": THICKNESS_MM,
        },
        quality_counts=r"numberofholesbeforefixing.*",
        brain_volumes=(("Volume of BrainSeg (whole brain) | Instance 2",),),
    ),
    Tool(
        "ENIGMA",
        {
            r"(?P<side>[lr])(?P<region>thal|caud|put|pal|hippo|amyg)|[lr](latvent|accumb)": (
                VOLUME_MM3
            ),
            r"[lr].+thickavg|[lr]thickness": THICKNESS_MM,
            r"[lr].+surfavg|[lr]surfarea": AREA_MM2,
        },
    ),
    Tool(
        "FreeSurfer and SynthSeg",
        {
            ASEG_COLUMNS: VOLUME_MM3,
            r"[lr]h_.+_volume": VOLUME_MM3,
            r"[lr]h_.+_area": AREA_MM2,
            r"[lr]h_.+_thickness": THICKNESS_MM,
            rf"[lr]h_.+_(meancurv|gauscurv|thicknessstd)|{TIV_RATIO_COLUMNS}": RATIO,
        },
        quality_counts=r"([lr]h)?(surfaceholes|eno|euler(number)?)",
        brain_volumes=(("BrainSegVol",), ("BrainSegVolNotVent",), ("SupraTentorialVol",)),
    ),
    Tool("aseg", {r"csf|brainstem|ctx[lr]h.+": VOLUME_MM3}, signature_column=ASEG_COLUMNS),
    Tool("asegstats2table", {".+": VOLUME_MM3}, id_column="measurevolume"),
    Tool(
        "ADNIMERGE",
        {"ventricles|hippocampus|wholebrain|entorhinal|fusiform|midtemp": VOLUME_MM3},
        signature_column="midtemp",
        brain_volumes=(("WholeBrain",),),
    ),
    Tool(
        "volBrain",
        {
            r".+_thickness_mm_?": THICKNESS_MM,
            r".+_(percent|asymmetry)_?": RATIO,
            r".+_cm3_?": Measure("volume", "ml"),
        },
    ),
    Tool(
        "any",
        {
            **{rf".+_{tissue}_vol": replace(TISSUE_ML, of=tissue) for tissue in TISSUES},
            r".+_mm3_?": VOLUME_MM3,
            r".+_(volume|vol)": Measure("volume"),
            r".+_suvr": Measure("uptake", "SUVR"),
        },
        brain_volumes=(("total_gm", "total_wm"),),
    ),
)
