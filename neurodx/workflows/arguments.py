"""Validate the arguments of `preprocess`, before any input is searched or output is written."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from pydantic import ValidationError

from neurodx.errors import InputError, UsageError
from neurodx.scans.models import Scan
from neurodx.scans.naming import sanitize_label
from neurodx.scans.settings import ScanSettings
from neurodx.settings import load_settings
from neurodx.workflows.settings import PreprocessSettings
from neurodx.workflows.store.directory import DerivativesDirectory

type Paths = str | PathLike[str] | Iterable[str | PathLike[str]]


def resolve_settings(
    config: str | Path | PreprocessSettings | None, orientation: str | None
) -> PreprocessSettings:
    settings = load_settings(PreprocessSettings, config)
    if orientation is None:
        return settings
    try:
        scans = ScanSettings(**settings.scans.model_dump() | {"orientation": orientation})
    except ValidationError as error:
        advice = error.errors()[0]["ctx"]["error"]
        raise UsageError(f"--orientation {orientation}: {advice}.") from error
    return settings.model_copy(update={"scans": scans})


def check_options(level: str, jobs: int | None, *, has_scan_options: bool) -> None:
    if level not in ("participant", "group"):
        raise UsageError(f"level must be participant or group, not {level}.")
    if level == "group" and has_scan_options:
        raise UsageError(
            "The level group rebuilds the tables of all scans in OUT, locally. Leave out "
            "--participant-label, --shard, --slurm, --labels, --atlas, --longitudinal and "
            "--dry-run."
        )
    if jobs is not None and jobs < 1:
        raise UsageError(f"--jobs is {jobs}. Give 1 or more.")


def list_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | PathLike) else list(map(Path, paths))


def resolve_inputs(inputs: Paths, output_directory: DerivativesDirectory) -> list[Path]:
    """Return the absolute paths of `inputs`, which must exist outside `output_directory`."""
    roots = []
    for path in list_paths(inputs):
        if not path.exists() and not path.is_symlink():
            raise UsageError(f"{path} does not exist. Give a directory of scans, or one scan.")
        # A file's symlink is not resolved: in a DataLad dataset the target has another name.
        roots.append(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)
    if not roots:
        raise UsageError("input is an empty list. Give at least one path.")
    if any(root.is_relative_to(output_directory.path) for root in roots):
        raise UsageError(
            f"OUT ({output_directory.path}) is or contains INPUT. Give a new directory for OUT."
        )
    output_directory.check_no_foreign_files()
    return roots


@dataclass(frozen=True)
class Selection:
    """The participants that one run processes: --participant-label, then --shard."""

    # Empty selects all participants.
    participants: frozenset[str]
    shard: int
    shard_count: int

    @classmethod
    def from_options(cls, participant_label: str | Iterable[str], shard: str | None) -> Selection:
        labels = [participant_label] if isinstance(participant_label, str) else participant_label
        numbers = re.fullmatch(r"(\d{1,9})/(\d{1,9})", "1/1" if shard is None else shard)
        if numbers is None or not 1 <= int(numbers[1]) <= int(numbers[2]):
            raise UsageError(f"--shard {shard} is not K/N with K from 1 to N, such as 3/10.")
        participants = frozenset(f"sub-{sanitize_label(name)}" for name in labels)
        return cls(participants, int(numbers[1]), int(numbers[2]))

    def contains_scan(self, scan: Scan) -> bool:
        return not self.participants or scan.participant_id in self.participants

    def select_participants(self, scans: Sequence[Scan]) -> set[str]:
        """Return the selected ids. Shards split by participant, since a PET needs its T1."""
        available = {scan.participant_id for scan in scans}
        if absent := sorted(self.participants - available):
            raise InputError(
                f"INPUT has no scan of {', '.join(absent)}. Run with --dry-run to see its ids."
            )
        return set(sorted(self.participants or available)[self.shard - 1 :: self.shard_count])
