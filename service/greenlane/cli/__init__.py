"""The `greenlane` command. Each verb lives in a module of its own, imported only when it is used."""

import gc
import importlib
import sys
from typing import Annotated

import typer

# verb -> "module:attribute", where the attribute is a function or a group of sub-commands.
VERBS = {
    "run": "run:run",
    "init": "init:init",
    "plan": "plan:plan",
    "schema": "schema:schema",
    "analyze": "analyze:analyze",
    "runs": "remote:runs",
    "log": "remote:log",
    "rerun": "remote:rerun",
    "cancel": "remote:cancel",
    "mcp": "mcp:mcp",
    "tokens": "tokens:tokens",
    "setup": "setup:setup",
    "doctor": "doctor:doctor",
    "workers": "workers:workers",
    "pools": "pools:pools",
    "audit": "audit:audit",
    "migrate": "upkeep:migrate",
    "backup": "upkeep:backup",
    "restore": "upkeep:restore",
    "serve": "serve:serve",
    "tasks": "serve:tasks",
    "worker": "worker:worker",
}

# A module that some settings need -> the extra that installs it.
_EXTRAS = {"psycopg": "postgres", "celery": "celery", "boto3": "s3", "botocore": "s3"}


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"greenlane {version('greenlane')}")
        raise typer.Exit


def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    app = typer.Typer(
        help="CI for GPU projects, driven from pull-request comments.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.callback()(_options)  # Also keeps the verb on the command line when only one is loaded.
    asked = sys.argv[1] if len(sys.argv) > 1 else ""
    gc.disable()  # What the imports make stays for good, so no collection need walk it, now or later.
    for verb in [asked] if asked in VERBS else VERBS:
        module, attribute = VERBS[verb].split(":")
        target = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
        if isinstance(target, typer.Typer):
            app.add_typer(target, name=verb)
        else:
            app.command(verb)(target)
    gc.freeze()
    gc.enable()
    try:
        app(prog_name="greenlane")
    except ModuleNotFoundError as error:
        if not (extra := _EXTRAS.get(error.name or "")):
            raise
        typer.echo(f"These settings need {error.name}. Install greenlane with its `{extra}` extra.", err=True)
        sys.exit(2)
