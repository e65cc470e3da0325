"""The files that `normative score` writes. docs/normative.md describes them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
lazy from scipy.special import ndtr

from neurodx.derivatives import FORMAT_VERSION, REPORT
from neurodx.features import Measure, describe_columns
from neurodx.files import write_text
from neurodx.study.normative.scoring import NormativeScores
from neurodx.study.outputs import ZSCORES, write_output_directory
from neurodx.study.tables.feature_tables import NOTE_COLUMN
from neurodx.study.tables.schema.modalities import NORMATIVE_KEY
lazy from neurodx.study.reporting.participant_pages import ParticipantPages, is_participant_page

PARTICIPANTS = "participants"
FILE_NAMES = (ZSCORES, "centiles.tsv", "zscores.json", "centiles.json")


def build_score_table(scores: NormativeScores, as_centiles: bool = False) -> pd.DataFrame:
    """Return the ids, the notes and the z-scores. A feature that is not modelled is NaN."""
    model = scores.model
    z = np.full((len(scores.z), len(model.measures)), np.nan)
    z[:, model.columns] = scores.z[:, : len(model.columns)]
    values = pd.DataFrame(
        (100 * ndtr(z) if as_centiles else z).round(4), columns=model.feature_names
    )
    ids = scores.rows.ids.reset_index(drop=True).assign(**{NOTE_COLUMN: scores.notes.join_notes()})
    return pd.concat([ids, values], axis=1)


def write_scores(scores: NormativeScores, directory: Path, warnings: list[str]) -> None:
    """Write the tables, the participants' pages and their index, and delete outdated pages."""
    pages, page_directory = ParticipantPages(scores), directory / PARTICIPANTS
    (directory / REPORT).unlink(missing_ok=True)
    entries = []
    for entry, page in pages.iter_pages():
        write_text(page_directory / entry.file_name, page)
        entries.append(entry)
    current = {page_directory / entry.file_name for entry in entries}
    for path in set(page_directory.glob("*.html")) - current:
        if is_participant_page(path):
            path.unlink()
    tables = build_score_table(scores), build_score_table(scores, as_centiles=True)
    sidecars = _format_sidecar(scores, "SD"), _format_sidecar(scores, "centile")
    files = dict(zip(FILE_NAMES, (*tables, *sidecars), strict=True))
    write_output_directory(directory, pages.render_index(entries, warnings), files, {})


def _get_source(measure: Measure) -> str:
    """Return the tissue or tracer, or else the kind, that tells a region's deviations apart."""
    return measure.of or measure.kind * (measure.kind != "number")


def _format_sidecar(scores: NormativeScores, unit: str) -> str:
    """Declare the columns, so that a study keeps their regions and does not adjust them for tiv."""
    model = scores.model
    measures = {
        name: Measure("deviation", unit, measure.region, _get_source(measure))
        for name, measure in zip(model.feature_names, model.measures, strict=True)
    }
    sidecar = {
        "format_version": FORMAT_VERSION,
        "generated_by": "neurodx",
        "provenance": {NORMATIVE_KEY: f"{model.checksum} ({unit})"},
        "measures": describe_columns(measures, measures),
    }
    return json.dumps(sidecar, indent=2) + "\n"
