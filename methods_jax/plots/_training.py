"""Figures of training runs."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from methods_jax._checks import check_choice


def axes_or_new(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def history(table: pd.DataFrame, *columns: str, ax: Axes | None = None) -> Axes:
    """The named columns of a history from `training.fit`, or all of its metrics, by epoch."""
    for column in columns:
        check_choice("column", column, table.columns)
    shown = table[list(columns)] if columns else table.drop(columns=["step", "seconds"])
    ax = shown.plot(ax=axes_or_new(ax), marker="o", markersize=3)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def heat_map(table: pd.DataFrame, *, ax: Axes | None = None, **style: Any) -> Axes:
    """A grid of scores, such as rate × decay, with a star on each row's lowest."""
    ax = axes_or_new(ax)
    style = {"origin": "lower", "aspect": "auto", "cmap": "viridis_r"} | style
    image = ax.imshow(table, **style)
    ax.plot(table.fillna(np.inf).to_numpy().argmin(1), range(len(table)), "r*")
    ax.set_xticks(range(table.shape[1]), [f"{x:.2g}" for x in table.columns], rotation=45)
    ax.set_yticks(range(len(table)), [f"{y:.2g}" for y in table.index])
    ax.set(xlabel=table.columns.name, ylabel=table.index.name)
    ax.figure.colorbar(image, ax=ax)
    return ax
