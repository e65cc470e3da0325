"""The arguments and options common to the study commands."""

import textwrap
from collections.abc import Callable
from typing import Any

import click

# A test compares these with the registry, which is too slow to import for --help.
METHOD_NAMES = {
    "Classifiers": "rlda jfss mmd-mkl lda svm sparse-svm sr logistic mc lrmc imsf simple-mkl "
    "kernel-ridge",
    "Selectors": "jfss sfs fss lasso mrmr pca nmf rbm rpca rlda ransac impute",
    "Regressors, for a continuous target": "kernel-ridge ridge",
}
METHODS_EPILOG = (
    "\n\n".join(
        f"\b\n{title}:\n{textwrap.fill(names, 72, break_on_hyphens=False)}"
        for title, names in METHOD_NAMES.items()
    )
    + "\n\nOnly evaluate accepts mc, lrmc and simple-mkl."
)

tables_argument = click.argument("tables", metavar="TABLE...", nargs=-1, required=True)
labels_option = click.option(
    "--labels",
    metavar="SHEET",
    multiple=True,
    help="A sheet of diagnoses or covariates (CSV, TSV or xlsx). Repeatable.",
)
id_option = click.option(
    "--id", metavar="COLUMN", help="The column of participant ids, in the files that have it."
)
target_option = click.option(
    "--target",
    metavar="COLUMN",
    help="The diagnosis column, if it is not detected; or a continuous target, such as age.",
)
where_option = click.option(
    "--where",
    metavar="COLUMN=VALUE",
    multiple=True,
    help="Keep only the matching rows; also !=, <, <=, > and >=. Repeatable.",
)
features_option = click.option(
    "--features",
    metavar="PATTERNS",
    multiple=True,
    help="Use only columns like '*_gm,*_wm', or leave out those like '!*_csf'. Repeatable.",
)
method_option = click.option(
    "--method",
    metavar="NAME",
    multiple=True,
    help="CLASSIFIER or SELECTOR+CLASSIFIER, from the lists below.  [default: jfss+rlda; "
    "mmd-mkl for several tables; kernel-ridge for more classes or a continuous target]",
)
predictors_option = click.option(
    "--predictors",
    metavar="COLUMNS",
    multiple=True,
    help="Clinical columns to use beside the features, such as age,sex,MMSE. evaluate tests what "
    "the features add to them.",
)
_STUDY_OPTIONS = (
    labels_option,
    id_option,
    target_option,
    click.option(
        "--classes",
        metavar="CONTROL,CASE",
        help="Two or more classes, the controls first. Pool with +, as in CN,EMCI+LMCI.",
    ),
    where_option,
    click.option(
        "--visits",
        type=click.Choice(["first", "all"]),
        help="Each participant's earliest usable scan, or all of them.  [default: first]",
    ),
    features_option,
    click.option(
        "--adjust",
        metavar="COLUMNS",
        multiple=True,
        help="Covariates to regress out, such as age,sex,site; or none. In compare, they replace "
        "the default, which is all recognised covariates. Elsewhere they are added to tiv.",
    ),
    click.option(
        "--groups",
        metavar="COLUMN",
        help="Groups related participants in folds and cluster-robust errors; or none.  "
        "[default: family_id, if there is one]",
    ),
    click.option(
        "--hemispheres",
        type=click.Choice(["separate", "mean", "asymmetry"]),
        help="Keep left and right features, or replace each pair by its mean or its asymmetry "
        "index.  [default: separate]",
    ),
    click.option(
        "--affected-side",
        metavar="COLUMN",
        help="The affected side of the body, by which left and right become contralateral and "
        "ipsilateral. Participants without one are assigned one at random.",
    ),
    click.option("--config", metavar="FILE", help="A TOML file of settings, or a preset's name."),
    click.option("--seed", metavar="N", type=int, help="The random seed.  [default: 0]"),
    click.option(
        "--jobs",
        metavar="N",
        type=click.IntRange(min=1),
        help="Processes to use.  [default: all allocated CPUs]",
    ),
)


def add_study_options[F: Callable[..., Any]](function: F) -> F:
    for option in reversed(_STUDY_OPTIONS):
        function = option(function)
    return function
