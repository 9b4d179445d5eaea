"""Holding data out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from methods_jax._checks import check_range


def split_groups(
    groups: Sequence[Any] | np.ndarray, shares: Sequence[float] = (0.1, 0.1), seed: int = 0
) -> list[np.ndarray]:
    """Row numbers for training, then for each held-out share. Equal `groups` stay together.

    Pass `range(n)` for a plain random split, or `scaffolds(smiles)` for a scaffold split. Groups
    larger than half of a share stay in training if others can fill it.
    """
    check_range("shares", [*shares, sum(shares)], 0, 1, include_high=False)
    group = pd.factorize(pd.Series(groups), use_na_sentinel=False)[0]
    sizes = np.bincount(group)
    if len(sizes) <= len(shares):
        raise ValueError(
            f"There are {len(sizes)} distinct items, too few to hold any out. "
            f"Give at least {len(shares) + 1}."
        )
    order = np.random.default_rng(seed).permutation(len(sizes))
    large = sizes[order] > max(min(shares, default=0) * len(group) / 2, 1)
    order, part = order[np.argsort(large, kind="stable")], np.zeros(len(sizes), int)
    for i, share in enumerate(shares, 1):
        count = np.searchsorted(np.cumsum(sizes[order]), share * len(group), side="right")
        count = np.clip(count, 1, len(order) - (len(shares) - i) - 1)
        part[order[:count]], order = i, order[count:]
    return [np.flatnonzero(part[group] == i) for i in range(len(shares) + 1)]
