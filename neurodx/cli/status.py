"""`neurodx status`."""

import click

lazy from neurodx.decisions import FAIL, PASS, format_stale_warning
lazy from neurodx.derivatives import DECISIONS, PENDING, REVIEW
lazy from neurodx.formatting import format_count, format_list
lazy from neurodx.workflows.status import status
lazy from neurodx.workflows.store.status_messages import describe_incomplete, format_status_messages


@click.command()
@click.argument("out")
def command(out: str) -> None:
    """Show the progress, failures and QC decisions of an output directory."""
    summary = status(out)
    click.echo(f"{summary}.")
    undecided = [outcome for outcome in summary.filter_by_status(REVIEW) if not outcome.decision]
    for line in format_status_messages(summary.failed) + format_status_messages(undecided):
        click.echo(line)
    for line in describe_incomplete(summary.units):
        click.echo(line)
    for rating in (PASS, FAIL):
        if ids := [outcome.scan.scan_id for outcome in summary.units if outcome.decision == rating]:
            count = format_count(len(ids), "scan")
            click.echo(f"{DECISIONS} says {rating} for {count}: {format_list(ids)}.")
    if summary.stale_ids:
        click.echo(format_stale_warning(summary.stale_ids))
    if summary.jobs:
        arrays = dict.fromkeys(job.partition("_")[0] for job in summary.jobs)
        click.echo(
            f"{format_count(len(summary.jobs), 'SLURM job')} in the queue: {' '.join(arrays)}"
        )
    elif summary.filter_by_status(PENDING):
        click.echo("If no run is in progress, repeat the preprocess command to finish the rest.")
    if summary.failed:
        raise SystemExit(1)
