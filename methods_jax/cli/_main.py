"""The entry point."""

import io
import sys
from collections.abc import Sequence

from tyro.extras import SubcommandApp

from methods_jax.cli import _commands


def main(args: Sequence[str] | None = None) -> None:
    app, kg, reldiff = SubcommandApp(), SubcommandApp(), SubcommandApp()
    app.command(_commands.demo)
    app.command(_commands.rl)
    kg.command(name="train")(_commands.kg_train)
    app.command(kg, name="kg", help="Knowledge-graph embeddings.")
    reldiff.command(name="train")(_commands.reldiff_train)
    reldiff.command(name="predict")(_commands.reldiff_predict)
    app.command(reldiff, name="reldiff", help="Classify documents by their text and triples.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Whatever the locale, as for files read.
    try:
        app.cli(prog="methods-jax", args=args)
    except (OSError, ValueError, FloatingPointError, ModuleNotFoundError) as error:
        sys.exit(f"methods-jax: {error}")
