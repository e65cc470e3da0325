"""`neurodx compare`."""

from typing import Any

import click

from neurodx.cli.study_options import add_study_options, tables_argument
lazy from neurodx.study.compare import compare


@click.command()
@tables_argument
@click.option("-o", "--output", metavar="DIR", required=True, help="The output directory.")
@add_study_options
@click.option(
    "--formula",
    metavar="TERMS",
    help="The model of each feature, such as 'diagnosis * age + C(site)'. It replaces the default "
    "covariates. The target and its interactions are tested.",
)
def command(**options: Any) -> None:
    """Test which regions differ, and write a report.

    Each feature is compared between classes, or regressed on a continuous target, in a linear
    model adjusted for age, sex, head size and acquisition. With --visits all, annual rates of
    change are compared, and each group's own rate and the size of a trial are reported.

    \b
    neurodx compare out --labels participants.tsv -o regions
    """
    compare(**options)
