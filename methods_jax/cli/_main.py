"""The commands. Each imports JAX only when it runs, so that `--help` is quick."""

import sys
from collections.abc import Sequence
from pathlib import Path

import tyro

import methods_jax


def demo(out: Path = Path("runs/demo")) -> None:
    """Train all six methods on built-in data, beside trivial baselines.

    Args:
        out: The folder for demo.png.
    """
    for r in methods_jax.tasks.demo(out):
        score = f"{r.metric} {r.value:.4g} ({r.baseline_name}: {r.baseline:.4g})"
        print(f"{r.method:<18} {r.data:<25} {score}", flush=True)
    print(f"Figure: {out / 'demo.png'}")


def main(args: Sequence[str] | None = None) -> None:
    try:
        tyro.extras.subcommand_cli_from_dict({"demo": demo}, prog="methods-jax", args=args)
    except (OSError, ValueError, FloatingPointError) as error:
        sys.exit(f"methods-jax: {error}")
