"""The role of a column, inferred from its name.

A column's key is its name as `normalize_column_name` returns it.
"""

import re
import unicodedata
from collections.abc import Collection, Mapping
from functools import lru_cache

LABEL, FAMILY, TIV_COLUMN = "class label", "family id", "tiv"


def _add_biobank_instances(key: str) -> tuple[str, ...]:
    """UK Biobank's imaging visits are its instances 2 and 3."""
    return f"{key}instance2", key, f"{key}instance3"


# Each role's aliases, as keys, in order of precedence.
ROLES = {
    "participant_id": (
        *("participantid", "ptid", "patno", "subjectid", "subject", "participant", "patientid"),
        *("subid", "subjid", "subj", "id", "eid", "rid", "recordid", "names"),
    ),
    "session_id": (
        *("sessionid", "session", "viscode2", "viscode", "eventid", "redcapeventname"),
        *("visitid", "visit", "timepoint", "ses"),
    ),
    "scan_id": ("scanid",),
    "date": (
        *("scandate", "acqdate", "studydate", "acqtime", "examdate", "visitdate", "visdate"),
        *("date", "infodt"),
    ),
    LABEL: (
        *("diagnosis", "dx", "cohortdefinition", "researchgroup", "dxgroup", "group", "label"),
        *("class", "target", "dxbl"),
    ),
    FAMILY: (
        *("familyid", "famid", "fid", "family", "relfamilyid", "pedigree", "pedigreeid"),
        *("pairid", "twinpair", "twinpairid"),
    ),
    "age": (
        *("ageatscan", "ageatvisit", "age", "ageyears", "enrollage"),
        *_add_biobank_instances("agewhenattendedassessmentcentre"),
    ),
    "sex": ("sex", "gender", "ptgender", "m/f"),
    "site": (
        *("site", "siteid", "sitecode", "centre", "center", "centreid", "centerid", "cno"),
        *("hospital", "clinic", "institution", "redcapdataaccessgroup"),
        *_add_biobank_instances("ukbiobankassessmentcentre"),
    ),
    "scanner": ("scanner", "scannerid", "scannerserialnumber", "deviceserialnumber", "batch"),
    "field_strength": ("fieldstrength", "magneticfieldstrength", "fldstreng"),
    "voxel_mm": ("voxelmm", "voxelsize", "voxelsizemm"),
    "stripped": ("stripped", "skullstripped"),
    "software_version": ("softwareversion", "freesurferversion"),
    TIV_COLUMN: (
        *("tiv", "etiv", "estimatedtotalintracranialvol", "intracranialvol", "icv"),
        *("totalintracranial", "totalintracranialvolume", "intracranialvolume"),
        *("segmentedtotalintracranialvol", "stiv", "intracranialcavityicvolumecm3", "tissueiccm3"),
        *_add_biobank_instances("volumeofestimatedtotalintracranialwholebrain"),
    ),
    "qc": ("qc",),
    "days since baseline": ("mrdelay", "daysfrombaseline", "dayssincebaseline"),
    "months since baseline": ("monthbl", "monthsfrombaseline", "monthssincebaseline"),
    "years since baseline": ("yearsbl", "yearsfrombaseline", "yearssincebaseline"),
}
BATCH_COVARIATES = ("site", "scanner")
PROTOCOL_COVARIATES = ("field_strength", "voxel_mm", "stripped", "software_version")
ACQUISITION_COVARIATES = (*BATCH_COVARIATES, *PROTOCOL_COVARIATES)
COVARIATES = ("age", "sex", *ACQUISITION_COVARIATES, TIV_COLUMN)
CONTINUOUS_COVARIATES = ("age", TIV_COLUMN)
# ADNIMERGE's field strength applies to its own volumes only, so it is ignored in a label sheet.
FEATURE_TABLE_ONLY_KEYS = ("fldstreng",)
# Parts of keys that FreeSurfer 6 and 7 renamed.
_RENAMED_KEYS = {"thalamusproper": "thalamus", "corticalwhitemattervol": "cerebralwhitemattervol"}
DELAYS_IN_YEARS = {
    "days since baseline": 1 / 365.25,
    "months since baseline": 1 / 12,
    "years since baseline": 1.0,
}
# The column that marks the adjusted table of `compare`.
NOT_FOR_TRAINING = "not_for_training"

_METADATA_KEYS = {
    *("daysfromt1", "run", "recording", "cohort", "imageuid", "imageid", "recid"),
    *("examdatebl", "enrolldate", "index", "level0", "row", "rowid", "rownumber", "fold", "split"),
    *("decision", "scalefactor", "snr", "msnr", "visitcount", "followupyears"),
    *_add_biobank_instances("volumetricscalingfromt1headimagetostandardspace"),
}
_RESERVED = _METADATA_KEYS.union(*ROLES.values())
_ROLE_BY_KEY = {key: role for role, keys in ROLES.items() for key in keys}
# An id of any kind, REDCap's own fields, or a row index as pandas and R name it.
_ID_OR_INDEX = re.compile(
    r".*[ _.-](?i:u?id)|redcap_.+|.+_complete|(?i:unnamed: \d+(\.\d+)?)|\.\.\.\d+|"
)
# The first header cell of asegstats2table's and aparcstats2table's output.
FREESURFER_ID_PATTERN = re.compile(r"measure[:.]\w+|[lr]h\.\w+(\.\w+)+", re.IGNORECASE)


@lru_cache(maxsize=2**16)
def normalize_column_name(name: str) -> str:
    """Return a name's key: lower case, without spaces or the punctuation that R would replace."""
    normalized = unicodedata.normalize("NFKC", name).casefold()
    normalized = re.sub(r"^x(?=\d(rd|th))", "", normalized)
    # A separator between two digits is kept, so that 1_11 and 11_1 remain distinct columns.
    return re.sub(r"(?<!\d)_|_(?!\d)", "", re.sub(r"[\s_.()|,:-]+", "_", normalized))


def get_current_key(name: str) -> str:
    """Return a name's key, with any part that FreeSurfer has renamed replaced by its new name."""
    key = normalize_column_name(name)
    for former, current in _RENAMED_KEYS.items():
        key = key.replace(former, current)
    return key


def match_column_name(pattern: str, name: str) -> re.Match[str] | None:
    """Match `pattern` against the name's key, or else against its snake case."""
    key = normalize_column_name(name)
    return re.fullmatch(pattern, key) or re.fullmatch(pattern, _to_snake_case(name))


@lru_cache(maxsize=2**16)
def _to_snake_case(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold().replace("%", "_percent"))


def get_role(name: str) -> str | None:
    return _ROLE_BY_KEY.get(normalize_column_name(name))


def find_batch_covariate(names: Collection[str]) -> str | None:
    """Return the covariate that ComBat applies to: the site, or else the scanner."""
    batches = (name for role in BATCH_COVARIATES for name in names if get_role(name) == role)
    return next(batches, None)


def get_covariate_name(column: str, named_columns: Mapping[str, str]) -> str:
    """Return the name that a study has for `column`, such as sex for PTGENDER."""
    bound = (
        name
        for name in named_columns
        if normalize_column_name(named_columns[name]) == normalize_column_name(column)
    )
    role = get_role(column)
    return next(bound, role if role and role in COVARIATES else column)


def is_adni(keys: Collection[str]) -> bool:
    """Return whether the column `keys` identify an ADNI table."""
    return any(key in keys for key in ("ptid", "rid", "viscode", "viscode2", "ptgender"))


def is_reserved(name: str) -> bool:
    """Return whether a column holds an id, a label, a covariate or metadata, and not a feature."""
    return normalize_column_name(name) in _RESERVED or bool(_ID_OR_INDEX.fullmatch(name))


def find_id_column(header: list[str], requested: str | None) -> int | None:
    """Return the index of the `requested` column, FreeSurfer's id column, or an id alias."""
    keys = [normalize_column_name(name) for name in header]
    if requested and normalize_column_name(requested) in keys:
        return keys.index(normalize_column_name(requested))
    if header and FREESURFER_ID_PATTERN.fullmatch(header[0]):
        return 0
    return next((keys.index(key) for key in ROLES["participant_id"] if key in keys), None)
