"""The command line: argument parsing and printing only."""

from methods_jax.cli._main import main

__all__ = ["main"]
