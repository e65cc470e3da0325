"""The model file, a zip archive of model.json and .npy arrays, and its sidecar tables."""

import hashlib
import json
import logging
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from neurodx.errors import InputError, UsageError
from neurodx.files import write_atomically
from neurodx.stored_keys import from_stored, to_stored
from neurodx.study.model.trained import Model
from neurodx.study.model_schema import ARRAY, FORMAT_VERSION, MIGRATIONS, PART, PARTS
from neurodx.study.normative.reference import Folds, NormativeModel
from neurodx.study.outputs import COHORT
from neurodx.study.tables.io.table_reader import read_table
from neurodx.study.tables.linkage.ids import parse_ids

FORMAT = "neurodx-model"
HEADER = "model.json"
# The suffix of the sidecar with a normative model's cross-validation models.
FOLDS = "folds"
# A repacked archive may be compressed. This limit rejects a zip bomb.
MAX_COMPRESSION_RATIO = 100
_KINDS = {part_class: kind for kind, (part_class, _) in PARTS.items()}
log = logging.getLogger("neurodx")
CHECKSUM_COLUMN = "model_checksum"


def save_model(model: Model | NormativeModel | Folds, path: str | Path) -> None:
    """Write `model` to `path`. Equal models give identical bytes."""
    arrays: dict[str, NDArray] = {}
    content = _encode_value(model, arrays)
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "model": content}
    with write_atomically(Path(path)) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.writestr(zipfile.ZipInfo(HEADER), json.dumps(header, indent=1))
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load_model(path: str | Path) -> Model:
    """Read a model file of any format up to the current one. No code in the file is executed.

    Parameters
    ----------
    path : str or Path
        A file that `train` wrote.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If `path` is not a model file, is damaged, or has a newer format.
    """
    return _read_part(Path(path), Model, _validate_model)


def load_normative_model(path: str | Path) -> NormativeModel:
    """Read a file of `normative fit`, and its .folds file if that is beside it."""
    model = _read_part(Path(path), NormativeModel, NormativeModel.validate_shapes)
    if not (folds_path := get_sidecar_path(Path(path), FOLDS)).is_file():
        return model
    folds = _read_part(folds_path, Folds, Folds.validate_shapes)
    if folds.checksum != model.checksum:
        log.warning("%s belongs to another model than %s, and is not used.", folds_path, path)
        return model
    return replace(model, folds=folds)


def _read_part[T](path: Path, expected: type[T], validate: Callable[[T], None]) -> T:
    command = "train" if expected is Model else "normative fit"
    advice = f"Give a model written by `neurodx {command}`."
    if not path.is_file():
        raise InputError(f"{path} is not a file. {advice}")
    format_error = InputError(f"{path} is not a neurodx model. {advice}")
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise format_error
        try:
            with zipfile.ZipFile(file) as archive:
                if not (header := _read_header(archive, path)):
                    raise format_error
                part = _decode_node(header["model"], archive, header["format_version"])
            if not isinstance(part, expected):
                raise InputError(f"{path} holds another type of model. {advice}")
            validate(part)
        except InputError:
            raise
        except Exception as error:
            # A damaged file can raise nearly any exception type.
            reason = str(error).partition("\n")[0][:200] or type(error).__name__
            raise InputError(
                f"{path} is damaged ({reason}). Copy it again, or repeat `neurodx {command}`."
            ) from error
    return part


def _read_header(archive: zipfile.ZipFile, path: Path) -> dict[str, Any] | None:
    """Return None for an archive that is not a model file."""
    if HEADER not in archive.namelist():
        return None
    uncompressed_size = sum(info.file_size for info in archive.infolist())
    if uncompressed_size > MAX_COMPRESSION_RATIO * path.stat().st_size:
        raise ValueError(f"its compression ratio exceeds {MAX_COMPRESSION_RATIO}")
    header = json.loads(archive.read(HEADER))
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        return None
    if header["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has model format {header['format_version']}, from a newer neurodx; this one "
            f"reads up to {FORMAT_VERSION}. Upgrade neurodx."
        )
    return header


def _encode_value(value: Any, arrays: dict[str, NDArray]) -> Any:
    if isinstance(value, np.ndarray):
        # One-vs-rest rules share their largest arrays, which are stored once.
        known = (name for name, array in arrays.items() if array is value)
        name = next(known, f"arrays/{len(arrays)}.npy")
        arrays[name] = value
        return {"$array": name}
    if isinstance(value, tuple):
        return [_encode_value(item, arrays) for item in value]
    if type(value) not in _KINDS:
        return to_jsonable_python(value)
    kind, stored = _KINDS[type(value)], to_stored(value)
    return {"$kind": kind} | {key: _encode_value(stored[key], arrays) for key in PARTS[kind][1]}


def _decode_node(node: Any, archive: zipfile.ZipFile, version: int) -> Any:
    if isinstance(node, list):
        return tuple(_decode_node(item, archive, version) for item in node)
    if not isinstance(node, dict) or not node.keys() & {"$array", "$kind"}:
        return node
    if "$array" in node:
        with archive.open(node["$array"]) as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
        if array.dtype.kind not in "bif" or np.isnan(array).any():
            raise ValueError(f"{node['$array']} does not hold numbers")
        return array
    kind = node.pop("$kind")
    part_class, types = PARTS[kind]
    fields = {name: _decode_node(item, archive, version) for name, item in node.items()}
    for migrate in MIGRATIONS[version - 1 :]:
        fields = migrate(kind, fields)
    if fields.keys() != types.keys():
        raise ValueError(f"its {kind} has other fields than the format's")
    validated = {name: _validate_field(fields[name], types[name]) for name in types}
    return from_stored(part_class, validated)


def _validate_field(value: Any, expected: Any) -> Any:
    if expected not in (ARRAY, PART):
        return TypeAdapter(expected).validate_python(value)
    allowed = {np.ndarray} if expected == ARRAY else _KINDS.keys()
    items = value if isinstance(value, tuple) else [value]
    if value is not None and not all(type(item) in allowed for item in items):
        raise ValueError(f"a field holds no {expected}")
    return value


def _validate_model(model: Model) -> None:
    """Score a synthetic row, to detect arrays with inconsistent shapes at load time."""
    features = pd.DataFrame([model.ood_detector.scaling.center], columns=model.importance.index)
    covariates = pd.DataFrame(np.nan, index=[0], columns=list(model.required_terms))
    if model.ood_detector.limits.shape != (len(model.modalities),):
        raise ValueError("its limits do not match its modalities")
    if model.hemispheres and model.hemispheres.modalities != model.modalities:
        raise ValueError("its pairs of hemispheres do not match its features")
    if pd.isna(model.predict_resolved(features, covariates).prediction[0]):
        raise ValueError("it gives no prediction")


def get_sidecar_path(model_path: Path, suffix: str) -> Path:
    """Return pd.SUFFIX for pd.model, and pd.v1.SUFFIX for pd.v1."""
    return model_path.with_name(f"{model_path.name.removesuffix('.model')}.{suffix}")


def check_sidecars_are_free(model_path: Path) -> None:
    """Raise UsageError if another model has the same sidecar names, as `pd` and `pd.model` do."""
    name = model_path.name.removesuffix(".model")
    for other_path in (model_path.with_name(name + suffix) for suffix in ("", ".model")):
        if other_path != model_path and _is_model_file(other_path):
            raise UsageError(
                f"{model_path} and {other_path} would share {get_sidecar_path(model_path, COHORT)}."
                " Choose another name for the output."
            )


def compute_model_checksum(model_path: Path) -> str:
    with model_path.open("rb") as file:
        return "sha256-" + hashlib.file_digest(file, "sha256").hexdigest()[:12]


def find_cohort_sidecar(model_path: Path) -> Path | None:
    """Return the cohort table beside a model, also under the name that formats 1 and 2 gave it."""
    candidates = get_sidecar_path(model_path, COHORT), model_path.with_suffix(f".{COHORT}")
    return next(filter(Path.is_file, candidates), None)


def read_training_ids(model_path: Path, sidecar_path: Path) -> pd.Series | None:
    """Return the training participants' keys, or None if the sidecar may be another model's."""
    table = read_table(sidecar_path, as_text=["left_out"])
    if column := table.find_column(CHECKSUM_COLUMN):
        belongs = table.get_text(column).eq(compute_model_checksum(model_path)).all()
    else:
        siblings = (path for path in model_path.parent.iterdir() if path.name != model_path.name)
        belongs = not any(_is_model_file(path) for path in siblings if path.stem == model_path.stem)
    if not belongs:
        log.warning(
            "%s may belong to another model than %s, so in_training is not given.",
            *(sidecar_path, model_path),
        )
        return None
    return parse_ids(table).loc[table.get_text(table.find_column("left_out")).isna(), "person"]


def _is_model_file(path: Path) -> bool:
    return path.is_file() and zipfile.is_zipfile(path) and zipfile.Path(path, HEADER).exists()
