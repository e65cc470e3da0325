"""`neurodx evaluate`."""

from typing import Any

import click

from neurodx.cli.study_options import (
    METHODS_EPILOG,
    add_study_options,
    method_option,
    predictors_option,
    tables_argument,
)
lazy from neurodx.study.evaluate import evaluate


@click.command(epilog=METHODS_EPILOG)
@tables_argument
@click.option("-o", "--output", metavar="DIR", required=True, help="The output directory.")
@add_study_options
@method_option
@predictors_option
@click.option("--folds", metavar="N", type=int, help="Folds of cross-validation.  [default: 10]")
@click.option("--repeats", metavar="N", type=int, help="Repeats with new folds.  [default: 1]")
@click.option("--permutations", metavar="N", type=int, help="Label permutations.  [default: 0]")
@click.option("--leave-out", metavar="COLUMN", help="Leave-one-group-out folds, such as by site.")
def command(**options: Any) -> None:
    """Cross-validate a method, and write a report.

    A TABLE is a CSV, TSV or xlsx file, or an output directory of `preprocess`. Each table is one
    modality. Repeat --method to compare methods on the same folds.

    \b
    neurodx evaluate out --labels participants.tsv --adjust age,sex -o study
    """
    evaluate(**options)
