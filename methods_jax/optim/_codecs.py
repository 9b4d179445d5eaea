"""Unbiased rounding of float32 arrays to fewer bits.

Rounding to nearest would discard every change below half a step, and a slow average is made of
such changes. So each value goes up or down in proportion to its distance from either neighbour.
"""

import math

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, UInt8, UInt32

_MANTISSA = 23  # Bits in a float32's mantissa.
_DROPPED = 20  # An 8-bit code keeps the top three of them.
_MIN_BLOCK, _MAX_BLOCK = 96, 512
_GOLDEN = 0x9E3779B9  # 2³² / φ


def dither(shape: tuple[int, ...], count: Int[Array, ""], stream: int) -> UInt32[Array, "..."]:
    """Thresholds for rounding, uniform on 0..2³²−1 and keyed on the step count.

    Each element walks a golden-ratio sequence from its own start. That covers the interval more
    evenly than random draws, so rounding errors cancel sooner, and costs one addition.
    """
    noise = jnp.full(shape, (count.astype(jnp.uint32) + 7919 * stream) * jnp.uint32(_GOLDEN))
    for axis in range(len(shape)):
        stride = pow(0xC13FA9A9, 1 + axis + 8 * stream, 2**32)
        noise += lax.broadcasted_iota(jnp.uint32, shape, axis) * jnp.uint32(stride)
    return noise


def to_bits(x: Float[Array, "..."]) -> UInt32[Array, "..."]:
    return lax.bitcast_convert_type(x, jnp.uint32)


def from_bits(bits: UInt32[Array, "..."]) -> Float[Array, "..."]:
    return lax.bitcast_convert_type(bits, jnp.float32)


def round_to_bfloat16(x: Float[Array, "..."], noise: UInt32[Array, "..."]) -> Float[Array, "..."]:
    upper_half = (to_bits(x) + (noise >> 16)) >> 16
    return lax.bitcast_convert_type(upper_half.astype(jnp.uint16), jnp.bfloat16)


def block_counts(shape: tuple[int, ...]) -> tuple[int, ...]:
    """How many blocks lie along each axis. A block is a run of neighbours in memory.

    Blocks divide the axes exactly, so codes keep the parameter's shape and its sharding.
    """
    counts, size = list(shape), 1
    for axis in reversed(range(len(shape))):
        length = max(shape[axis], 1)
        spans = range(-(-_MIN_BLOCK // size), _MAX_BLOCK // size + 1)
        span = next((n for n in spans if length % n == 0), length)
        counts[axis], size = shape[axis] // span, size * span
        if size >= _MIN_BLOCK:
            break
    return tuple(counts)


def as_blocks(x: Array) -> Array:
    """Reshape to `block_counts(x.shape)` plus one axis that runs through each block."""
    counts = block_counts(x.shape)
    return x.reshape(*counts, x.size // max(math.prod(counts), 1))


def block_max(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """max|x| in each block. Two bare reductions take less time than one over `abs`."""
    blocks = as_blocks(x)
    return jnp.maximum(blocks.max(-1, initial=0), -blocks.min(-1, initial=0)).astype(jnp.float32)


def _floor(bound: Float[Array, "..."], like: Array, signed: bool) -> UInt32[Array, "..."]:
    """The bits of the magnitude that code 0 stands for, a power of two.

    When a block's bound crosses a power of two its codes shift exactly, so no error is added.
    """
    below = 14 if signed else 30  # One binade of headroom is left above the bound.
    exponent = jnp.maximum(to_bits(bound) >> _MANTISSA, below) - below
    blocks = jnp.zeros_like(as_blocks(like), jnp.uint32) + (exponent << _MANTISSA)[..., None]
    return blocks.reshape(like.shape)


def encode(
    x: Float[Array, "..."], bound: Float[Array, "..."], noise: UInt32[Array, "..."], signed: bool
) -> UInt8[Array, "..."]:
    """Store `x` as 8-bit floats whose exponents are relative to each block's `bound` on |x|.

    Signed codes span 2¹⁶ in magnitude and unsigned ones 2³², as a moment and its square need.
    """
    bits, floor = to_bits(x), _floor(bound, x, signed)
    magnitude = (bits & 0x7FFFFFFF) + (noise >> (32 - _DROPPED))
    code = jnp.minimum((jnp.maximum(magnitude, floor) - floor) >> _DROPPED, 127 if signed else 255)
    if signed:
        code |= (bits >> 24) & 0x80
    return code.astype(jnp.uint8)


def decode(
    codes: UInt8[Array, "..."], bound: Float[Array, "..."], signed: bool
) -> Float[Array, "..."]:
    """Underflow errs towards a smaller step: signed values fall to 0, unsigned ones rise."""
    code, floor = codes.astype(jnp.uint32), _floor(bound, codes, signed)
    if signed:
        magnitude = code & 0x7F
        bits = jnp.where(magnitude > 0, floor + (magnitude << _DROPPED) | (code & 0x80) << 24, 0)
    else:
        bits = floor + (code << _DROPPED)
    return from_bits(bits)
