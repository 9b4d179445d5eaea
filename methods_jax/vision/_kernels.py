"""3 × 3 windows padded by 1: the plain `lax` forms, and equal forms that are faster on a CPU.

Accelerators get the plain forms. Every form is differentiable in both modes.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from methods_jax.vision._windows import taps
from methods_jax.vision._winograd import winograd_conv

Maps = Float[Array, "batch height width channels"]


# Compiled once for calls outside `jit`. Inlined, or else its gradient takes a slow path in XLA.
@partial(jax.jit, static_argnames="stride", inline=True)
def conv(x: Maps, kernel: Array, stride: int) -> Maps:
    return _on_cpu(
        partial(_fast_conv, stride=stride), partial(plain_conv, stride=stride), x, kernel
    )


@partial(jax.jit, inline=True)
def depthwise(x: Maps, kernel: Array) -> Maps:
    return _on_cpu(_fast_depthwise, partial(plain_conv, stride=1), x, kernel)


@partial(jax.jit, inline=True)
def max_pool(x: Maps) -> Maps:
    return _on_cpu(_fast_max_pool, plain_max_pool, x)


def plain_conv(x: Maps, kernel: Array, stride: int) -> Maps:
    return lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        ((1, 1), (1, 1)),  # "SAME" would pad only one side at stride 2.
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // kernel.shape[2],
    )


def plain_max_pool(x: Maps) -> Maps:
    padding = ((0, 0), (1, 1), (1, 1), (0, 0))
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)


def in_passes(function: Callable[[Maps], Array], x: Maps, pixels: int) -> Array:
    """Apply a function that treats images independently to about `pixels` pixels at a time."""
    most = max(pixels // (x.shape[1] * x.shape[2]), 1)
    if len(x) <= most:
        return function(x)
    passes = -(-len(x) // most)
    size = -(-len(x) // passes)
    padded = jnp.pad(x, ((0, passes * size - len(x)), (0, 0), (0, 0), (0, 0)))
    y = lax.map(function, padded.reshape(passes, size, *x.shape[1:]))
    return y.reshape(-1, *y.shape[2:])[: len(x)]


def _on_cpu(fast: Callable[..., Array], plain: Callable[..., Array], *args: Array) -> Array:
    return lax.platform_dependent(*args, cpu=fast, default=plain)


def _windows(x: Maps, stride: int = 1) -> list[Array]:
    return [tap for row in taps(x, 1, stride) for tap in taps(row, 2, stride)]


def _fast_depthwise(x: Maps, kernel: Array) -> Maps:
    weights = kernel.reshape(9, 1, 1, 1, -1)
    first, *rest = (tap * weight for tap, weight in zip(_windows(x), weights, strict=True))
    return sum(rest, first)


def _fast_max_pool(x: Maps) -> Maps:
    for axis in (1, 2):
        a, b, c = taps(x, axis, 2, fill=-jnp.inf)
        x = jnp.maximum(jnp.maximum(a, b), c)
    return x


def _fast_conv(x: Maps, kernel: Array, stride: int) -> Maps:
    """Matrix products, since XLA's own convolution has slow gradients."""
    batch, height, width, channels = x.shape
    # With less, Winograd's sums cost about as much as the multiplications that they save.
    if stride == 1 and channels >= 32 and min(height, width) >= 4 and batch * height * width > 1000:
        return winograd_conv(x, kernel)
    patches = jnp.concatenate(_windows(x, stride), -1)
    y = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return y.reshape(*patches.shape[:3], -1)
