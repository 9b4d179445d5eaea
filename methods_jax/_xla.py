"""Hints to XLA's CPU compiler."""

from collections.abc import Callable
from functools import partial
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


def recomputed(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.checkpoint(function)`, in a form that saves memory on a CPU too. Reverse mode only.

    XLA's CPU scheduler otherwise repeats the work long before the backward pass needs it.
    """

    def pull_back(args: Any, cotangent: Any) -> Any:
        return jax.vjp(jax.checkpoint(function), *args)[1](cotangent)

    def backward(args: Any, cotangent: Any) -> Any:
        apart = partial(call_apart, pull_back)
        return jax.lax.platform_dependent(args, cotangent, cpu=apart, default=pull_back)

    wrapped = jax.custom_vjp(function)
    wrapped.defvjp(lambda *args: (function(*args), args), backward)
    return wrapped
