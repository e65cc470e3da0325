"""`neurodx train`."""

from typing import Any

import click

from neurodx.cli.study_options import (
    METHODS_EPILOG,
    add_study_options,
    method_option,
    predictors_option,
    tables_argument,
)
lazy from neurodx.study.train import train


@click.command(epilog=METHODS_EPILOG)
@tables_argument
@click.option("-o", "--output", metavar="MODEL", required=True, help="The model file to write.")
@add_study_options
@method_option
@predictors_option
def command(**options: Any) -> None:
    """Fit a classifier or a regression model to feature tables.

    A TABLE is a CSV, TSV or xlsx file, or an output directory of `preprocess`. Each table is one
    modality.

    \b
    neurodx train out --labels participants.tsv -o pd.model
    """
    train(**options)
