"""3 × 3 windows padded by 1: the plain `lax` forms, and equal forms that are faster on a CPU.

Accelerators get the plain forms. Every form is differentiable in both modes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

Maps = Float[Array, "batch height width channels"]

_PIXELS_PER_PASS = 4096  # Few enough that the intermediate arrays stay in cache.
_WIDE_MAP = 448  # XLA's CPU convolution shares only rows this long among threads.
_TINY_MAP = 64  # XLA's CPU convolution is slow on outputs of this many pixels or fewer.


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


def plain_conv(x: Maps, kernel: Array, stride: int, layout: str = "HWIO") -> Maps:
    padding = (1, 1), (1, 1)  # "SAME" would pad only one side at stride 2.
    groups = x.shape[-1] // kernel.shape[layout.index("I")]
    return _convolve(x, kernel, (stride, stride), padding, layout, feature_group_count=groups)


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


def _convolve(
    x: Maps, kernel: Array, strides: Any, padding: Any, layout: str = "HWIO", **options: Any
) -> Maps:
    layouts = "NHWC", layout, "NHWC"
    return lax.conv_general_dilated(
        x, kernel, strides, padding, dimension_numbers=layouts, **options
    )


def _on_cpu(fast: Callable[..., Array], plain: Callable[..., Array], *args: Array) -> Array:
    return lax.platform_dependent(*args, cpu=fast, default=plain)


def _taps(x: Array, axis: int, stride: int = 1, fill: float = 0) -> list[Array]:
    """The three inputs of every window along one axis."""
    size = -(-x.shape[axis] // stride)
    widths = [(0, 0, 0)] * x.ndim
    widths[axis] = (1, stride * (size + 1) - x.shape[axis] - 1 + (stride == 1), 0)
    padded = lax.pad(x, jnp.array(fill, x.dtype), widths)
    if stride == 1:
        return [lax.slice_in_dim(padded, i, i + size, axis=axis) for i in range(3)]
    # Pairs, not strided slices, whose gradients are slow.
    pairs = padded.reshape(*x.shape[:axis], size + 1, 2, *x.shape[axis + 1 :])
    lead = (slice(None),) * axis
    return [pairs[*lead, :-1, 0], pairs[*lead, :-1, 1], pairs[*lead, 1:, 0]]


def _windows(x: Maps, stride: int = 1) -> list[Array]:
    return [tap for row in _taps(x, 1, stride) for tap in _taps(row, 2, stride)]


def _fast_depthwise(x: Maps, kernel: Array) -> Maps:
    weights = kernel.reshape(9, 1, 1, 1, -1)
    first, *rest = (tap * weight for tap, weight in zip(_windows(x), weights, strict=True))
    return sum(rest, first)


def _fast_max_pool(x: Maps) -> Maps:
    for axis in (1, 2):
        a, b, c = _taps(x, axis, 2, -jnp.inf)
        x = jnp.maximum(jnp.maximum(a, b), c)
    return x


def _conv_by_patches(x: Maps, kernel: Array, stride: int) -> Maps:
    patches = jnp.concatenate(_windows(x, stride), -1)
    y = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return y.reshape(*patches.shape[:3], -1)


def _conv_by_rows(x: Maps, kernel: Array) -> Maps:
    """One matrix product applies all three kernel rows, copying x three times instead of nine."""
    strips = jnp.concatenate(_taps(x, 2), -1).reshape(-1, 3 * x.shape[-1])
    rows = strips @ kernel.transpose(1, 2, 0, 3).reshape(3 * x.shape[-1], -1)
    above, level, below = jnp.split(rows.reshape(*x.shape[:3], -1), 3, -1)
    return _taps(above, 1)[0] + level + _taps(below, 1)[2]


def _fast_conv(x: Maps, kernel: Array, stride: int) -> Maps:
    if x.shape[1] * x.shape[2] <= _TINY_MAP * (stride**2 if stride > 1 else 0.25):
        return _conv_by_patches(x, kernel, stride)
    return _large_conv(x, kernel, stride)


def _conv_by_weaving(x: Maps, kernel: Array, layout: str = "HWIO") -> Maps:
    """Interleave the columns of all images, or of strips of them, into one wide image."""
    batch, height, width, channels = x.shape
    rows = min(max(height * batch * width // _WIDE_MAP, 4), height)
    strips = -(-height // rows)
    halo = int(strips > 1)
    x = jnp.pad(x, ((0, 0), (halo, strips * rows - height + halo), (0, 0), (0, 0)))
    x = jnp.concatenate([x[:, i * rows : (i + 1) * rows + 2 * halo] for i in range(strips)])
    wide = jnp.moveaxis(x, 0, 2).reshape(1, x.shape[1], -1, channels)
    padding = (1 - halo, 1 - halo), (len(x), len(x))
    y = _convolve(wide, kernel, (1, 1), padding, layout, rhs_dilation=(1, len(x)))
    y = y.reshape(rows, width, strips, batch, -1).transpose(3, 2, 0, 1, 4)
    return y.reshape(batch, strips * rows, width, -1)[:, :height]


def _conv_by_pairs(x: Maps, kernel: Array, stride: int) -> Maps:
    """Two neighbouring outputs as one of twice the channels. It suits an image's few channels."""
    shifted = [
        jnp.pad(kernel, ((0, 0), ends, (0, 0), (0, 0))) for ends in ((0, stride), (stride, 0))
    ]
    y = _convolve(x, jnp.concatenate(shifted, -1), (stride, 2 * stride), ((1, 1), (1, 1 + stride)))
    return y.reshape(*y.shape[:2], -1, kernel.shape[-1])[:, :, : -(-x.shape[2] // stride)]


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _large_conv(x: Maps, kernel: Array, stride: int) -> Maps:
    if x.shape[-1] <= 4:
        return _conv_by_pairs(x, kernel, stride)
    return _conv_by_weaving(x, kernel) if stride == 1 else plain_conv(x, kernel, stride)


@partial(_large_conv.defjvp, symbolic_zeros=True)
def _large_conv_jvp(stride: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """XLA's gradient for the kernel is several times slower than these matrix products' are."""
    (x, kernel), (dx, dkernel) = primals, tangents
    terms = []
    if not isinstance(dx, jax.custom_derivatives.SymbolicZero):
        # Transposed, this layout becomes the only one that XLA runs fast inside a loop.
        direct = _conv_by_weaving if stride == 1 else partial(plain_conv, stride=stride)
        terms.append(direct(dx, kernel.swapaxes(2, 3), layout="HWOI"))
    if not isinstance(dkernel, jax.custom_derivatives.SymbolicZero):
        product = _conv_by_rows if stride == 1 else partial(_conv_by_patches, stride=stride)
        one_pass = jax.checkpoint(lambda x: product(x, dkernel))
        terms.append(in_passes(one_pass, x, _PIXELS_PER_PASS * stride**2))
    return _large_conv(x, kernel, stride), sum(terms[1:], terms[0])
