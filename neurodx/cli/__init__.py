"""The command line. Each command parses its arguments, calls one function and prints the result.

Command modules import that function lazily, which keeps `--help` fast.
"""

import logging
from importlib import import_module
from typing import Any

import click

from neurodx.errors import NeurodxError
from neurodx.runtime import configure_process

COMMANDS = ("preprocess", "status", "compare", "train", "evaluate", "predict", "normative", "demo")


def _store_debug_flag(context: click.Context, _option: click.Parameter, debug: bool) -> None:
    if debug:
        context.meta["debug"] = True


debug_option = click.option(
    "--debug",
    is_flag=True,
    expose_value=False,
    callback=_store_debug_flag,
    help="Show a traceback with an error.",
)


def _describe_error(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory. Lower --jobs, select fewer rows or features, or request more memory."
    if isinstance(error, NeurodxError | OSError):
        return str(error)
    return f"{error!r}. Run again with --debug for a traceback."


class LazyCommandGroup(click.Group):
    """Imports commands on demand, and converts exceptions to a message and an exit code."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS and cmd_name not in self.commands:
            self.add_command(
                debug_option(import_module(f"{__name__}.{cmd_name}").command), cmd_name
            )
        return self.commands.get(cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError:
            raise
        except Exception as error:
            if ctx.meta.get("debug"):
                raise
            click.echo(f"Error: {_describe_error(error)}", err=True)
            ctx.exit(error.exit_code if isinstance(error, NeurodxError) else 1)


@click.group(cls=LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="neurodx")
@debug_option
def main() -> None:
    """From T1 MRI to regional volumes and diagnostic models. For research, not for clinical use."""
    configure_process()
    log = logging.getLogger("neurodx")
    log.handlers = [logging.StreamHandler()]
    log.setLevel(logging.INFO)
    log.propagate = False
