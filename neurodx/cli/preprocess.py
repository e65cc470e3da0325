"""`neurodx preprocess`."""

from typing import Any
lazy import shlex
lazy from pathlib import Path

import click

from neurodx.errors import NeurodxError
lazy from neurodx.derivatives import FEATURES, REPORT
lazy from neurodx.workflows.preprocess import preprocess
lazy from neurodx.workflows.store.directory import DISK_FULL
lazy from neurodx.workflows.store.status_messages import describe_incomplete
lazy from neurodx.workflows.store.tables import format_dry_run

LEVELS = ("participant", "group")


@click.command()
@click.argument("input")
@click.argument("out")
@click.argument("arguments", nargs=-1, metavar="[participant|group]")
@click.option("--config", metavar="fast|ants|FILE", help="A preset or a TOML file. [default: fast]")
@click.option("--jobs", type=int, metavar="N", help="CPUs to use. [default: all allocated]")
@click.option(
    "--participant-label",
    "--participant_label",
    multiple=True,
    metavar="L...",
    help="Only these participants.",
)
@click.option("--shard", metavar="K/N", help="Only the Kth of N parts, counting from 1.")
@click.option("--slurm", is_flag=True, help="Submit a SLURM job array, and return.")
@click.option("--dry-run", is_flag=True, help="List what is found and skipped. Write nothing.")
@click.option(
    "--orientation",
    metavar="AXES",
    help="Axis codes, such as LAS, for files without an orientation (Analyze).",
)
@click.option(
    "--labels",
    metavar="SHEET",
    multiple=True,
    help="A sheet of ages, sexes and the visits' times. Repeatable.",
)
@click.option(
    "--atlas",
    metavar="NAME=FILE",
    multiple=True,
    help="Also measure the regions of a label image in the template's space. Repeatable.",
)
@click.option(
    "--longitudinal",
    is_flag=True,
    help="Also measure each participant's visits together, into OUT/longitudinal.",
)
def command(input: str, out: str, arguments: tuple[str, ...], **options: Any) -> None:
    """Measure regional volumes and thickness in T1 scans, and uptake in PET.

    INPUT is one scan or a directory: BIDS, a LONI download, or plain NIfTI, MGZ or DICOM files. OUT
    gets the images, features.tsv, measures.tsv, thickness.tsv and report.html. Run the same command
    again to finish an interrupted run or to add new scans. `group` only rebuilds the tables and the
    report.
    """
    level: Any = next((argument for argument in arguments if argument in LEVELS), LEVELS[0])
    # BIDS Apps pass several labels after one --participant_label, but click consumes only the
    # first.
    labels = tuple(argument for argument in arguments if argument != level)
    if labels and not options["participant_label"]:
        raise click.UsageError(f"After OUT comes participant or group, not {labels[0]}.")
    options["participant_label"] += labels
    try:
        summary = preprocess(input, out, level, **options)
    except KeyboardInterrupt:
        click.echo("\nStopped. Finished scans are kept: repeat the command for the rest.", err=True)
        raise SystemExit(130) from None
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        raise NeurodxError(
            f"{error.strerror}, in {out} or in the temporary directory (TMPDIR). Finished scans "
            "are kept: free some space and repeat the command."
        ) from error
    if options["dry_run"]:
        click.echo(format_dry_run(summary), nl=False)
        click.echo(f"{summary}. Nothing was written.", err=True)
    elif summary.jobs:
        click.echo(f"Follow it with: neurodx status {shlex.quote(out)}", err=True)
    else:
        click.echo(f"{summary}. See {Path(out, REPORT)} and {Path(out, FEATURES)}.", err=True)
        incomplete = describe_incomplete(summary.units)
        for line in incomplete:
            click.echo(line, err=True)
        if summary.failed or (incomplete and level != "group"):
            raise SystemExit(1)
