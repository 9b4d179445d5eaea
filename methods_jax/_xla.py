"""Hints to XLA's CPU compiler."""

from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata


def call_apart(function: Callable[..., Any], *args: Any, **attributes: str) -> Any:
    """`function(*args)` as a call that XLA may not inline, and so may not fuse across.

    XLA otherwise computes a cheap value anew inside each operation that uses it.
    """
    (first, *rest), tree = jax.tree.flatten(jax.jit(function)(*args))
    return jax.tree.unflatten(
        tree, [set_xla_metadata(first, inlineable="false", **attributes), *rest]
    )
