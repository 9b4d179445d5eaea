"""Adam's moment estimates, stored in 32, 16 or 8 bits."""

from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, Int, PyTree

from methods_jax._checks import check_choice, check_range
from methods_jax._xla import call_apart
from methods_jax.optim import _codecs
from methods_jax.optim._leaves import (
    INJECT_REMEDY,
    is_half,
    is_trained,
    map_leaves,
    per_leaf,
    unzip,
    widen,
)
from methods_jax.optim._rounding import WithResidual, convert_residual, residual_for

Moments = Literal["float32", "bfloat16", "int8"]
_DTYPES = {"float32": jnp.float32, "bfloat16": jnp.bfloat16, "int8": jnp.uint8}


class BlockMomentsState(NamedTuple):
    """8-bit moments, and for each block an upper bound on their magnitude."""

    count: Int[Array, ""]  # type: ignore[assignment]
    mu: PyTree
    nu: PyTree
    mu_bound: PyTree
    nu_bound: PyTree


def scale_by_moments(
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-8,
    eps_root: ArrayLike = 0.0,
    mu_dtype: DTypeLike | None = None,
    *,
    nesterov: bool = False,
    moments: Moments = "float32",
) -> optax.GradientTransformation:
    """Turn gradients g into Adam's direction, in at least float32.

        m ← β₁·m + (1 − β₁)·g        m̂ = m / (1 − β₁ᵗ)
        v ← β₂·v + (1 − β₂)·|g|²     v̂ = v / (1 − β₂ᵗ)
        direction = m̂ / (√(v̂ + eps_root) + eps)

    With `nesterov`, m̂ looks one step ahead (Dozat, 2016). `moments` sets how m and v of float32
    and 16-bit parameters are stored; `mu_dtype` overrides it for m, as in optax.
    """
    _check_arguments(b1, b2, eps, eps_root, mu_dtype, moments)
    # Subtracted here, while Python floats still have double precision.
    rate1, rate2 = 1 - b1, 1 - b2

    def init(params: PyTree) -> Any:
        def zeros(p: Any) -> tuple[Array, ...]:
            dtype = jnp.dtype(jnp.float32) if is_half(p) else jnp.result_type(p)
            if dtype != jnp.float32:
                return _whole(jnp.zeros_like(p), jnp.zeros_like(p))
            mu, nu = (jnp.zeros_like(p, _DTYPES[moments]) for _ in range(2))
            if moments != "int8":
                return mu, nu
            # Sliced from the codes, to inherit their sharding.
            return mu, nu, *(_codecs.as_blocks(x)[..., :1].sum(-1, dtype) for x in (mu, nu))

        state = _assemble(jnp.zeros([], jnp.int32), params, jax.tree.map(zeros, params), moments)
        if mu_dtype is None:
            return state
        mu = jax.tree.map(lambda m: m.astype(mu_dtype) if is_trained(m) else m, state.mu)
        return state._replace(mu=mu)

    def update(grads: PyTree, state: Any, params: PyTree = None) -> tuple[PyTree, Any]:
        count = optax.safe_increment(state.count)
        mu_gain, nu_gain = _debias(rate1, count), _debias(rate2, count)
        if nesterov:
            gains = (b1 * _debias(rate1, optax.safe_increment(count)), rate1 * mu_gain, nu_gain)
        else:
            gains = (mu_gain, None, nu_gain)

        def step(path: tuple[Any, ...], g: Any, mu: Any, nu: Any, *bounds: Any) -> tuple[Any, ...]:
            if not is_trained(g) or (mu.dtype != jnp.uint8 and not is_trained(mu)):
                return (None if g is None else jnp.zeros_like(mu), mu, nu, *bounds)
            if jnp.shape(g) != mu.shape:
                raise ValueError(
                    f"The gradient{jax.tree_util.keystr(path)} has shape {jnp.shape(g)}, but its "
                    f"parameter has shape {mu.shape}. Reshape the gradient to match."
                )
            return _step(g, (mu, nu), bounds, count, (rate1, rate2), gains, eps, eps_root)

        direction, *stored = unzip(grads, map_leaves(step, grads, *state[1:]), len(state))
        return direction, type(state)(count, *stored)

    return optax.GradientTransformation(init, update)


@per_leaf
def _step(
    grad: Array,
    stored: tuple[Array, Array],
    bounds: tuple[Array, ...],
    count: Array,
    rates: tuple[Any, Any],
    gains: tuple[Any, Any, Any],
    eps: Any,
    eps_root: Any,
) -> tuple[Array, ...]:
    """One leaf's direction, followed by its new state."""
    dtypes = [x.dtype for x in stored]
    wide = jnp.result_type(jnp.float32, *dtypes)
    rates, gains, eps, eps_root = optax.tree.cast(
        (rates, gains, eps, eps_root), jnp.finfo(wide).dtype
    )
    new_bounds = bounds
    if dtypes[0] == jnp.uint8:
        # The same averages of max|g| bound every moment in a block, and need no pass over them.
        new_bounds = _average(bounds, _codecs.block_max(grad), rates)

    def advance(
        stored: Any, bounds: Any, new_bounds: Any, grad: Array, rates: Any, count: Array
    ) -> Any:
        moments = _average(_load(stored, bounds), grad.astype(wide), rates)
        return _store(moments, dtypes, new_bounds, count)

    inputs = stored, bounds, new_bounds, grad, rates, count
    if dtypes[1] == wide:
        stored = advance(*inputs)
    else:  # Unless it is kept apart, the old state gets a second reader and has to be copied.
        stored = jax.lax.platform_dependent(
            *inputs, cpu=partial(call_apart, advance), default=advance
        )
    (m, v), g = _load(stored, new_bounds), grad.astype(wide)
    mu_gain, lookahead, nu_gain = gains
    m_hat = mu_gain * m if lookahead is None else mu_gain * m + lookahead * g
    return m_hat / (_root(nu_gain * v.real + eps_root) + eps), *stored, *new_bounds


def _average(moments: Any, g: Array, rates: tuple[Any, Any]) -> tuple[Array, Array]:
    (m, v), square = moments, (g * g.conj()).real
    # Not (1 − rate)·v, since rounding 1 − rate would bias so slow an average.
    return (1 - rates[0]) * m + rates[0] * g, v - rates[1] * v + rates[1] * square


def _debias(rate: Any, count: Array) -> Array:
    """1 / (1 − βᵗ) for β = 1 − rate, without the cancellation of that form."""
    forgets_all = rate == 1
    log_beta = jnp.log1p(-jnp.where(forgets_all, 0.5, rate))
    return jnp.where(forgets_all, 1.0, -1 / jnp.expm1(count * log_beta))


@jax.custom_jvp
def _root(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """A square root whose derivative at 0 is 0, not infinite."""
    return jnp.sqrt(x)


_root.defjvps(lambda dx, root, _: dx * (0.5 / jnp.where(root > 0, root, jnp.inf)))


def _load(stored: tuple[Array, Array], bounds: tuple[Array, ...]) -> tuple[Array, Array]:
    mu, nu = stored
    if mu.dtype != jnp.uint8:
        return widen(mu), widen(nu)
    return _codecs.decode(mu, bounds[0], signed=True), _codecs.decode(nu, bounds[1], signed=False)


def _store(
    moments: tuple[Array, Array], dtypes: list[Any], bounds: tuple[Array, ...], count: Array
) -> tuple[Array, Array]:
    def store(i: int, x: Array) -> Array:
        if dtypes[i] == jnp.uint8:
            return _codecs.encode(x, bounds[i], _codecs.dither(x.shape, count, i), signed=i == 0)
        if dtypes[i] == jnp.bfloat16 and x.dtype == jnp.float32:
            return _codecs.round_to_bfloat16(x, _codecs.dither(x.shape, count, i))
        return x.astype(dtypes[i])

    return store(0, moments[0]), store(1, moments[1])


def _whole(mu: Array, nu: Array) -> tuple[Array, ...]:
    """Integer, complex and float64 leaves are never compact, so their bounds go unused."""
    return mu, nu, jnp.zeros([], jnp.float32), jnp.zeros([], jnp.float32)


def _assemble(count: Array, like: PyTree, leaves: PyTree, moments: Moments) -> Any:
    """A state from a tree of (mu, nu, bounds…) tuples."""
    kind = BlockMomentsState if moments == "int8" else optax.ScaleByAdamState
    fields = range(len(kind._fields) - 1)
    return kind(count, *(jax.tree.map(lambda _, t, i=i: t[i], like, leaves) for i in fields))


def _compress(state: Any, moments: Moments) -> Any:
    def convert(mu: Array, nu: Array, *bounds: Array) -> tuple[Array, ...]:
        mu, nu = _load((mu, nu), bounds)
        if nu.dtype != jnp.float32:
            return _whole(mu, nu)
        bounds = (_codecs.block_max(mu), _codecs.block_max(nu)) if moments == "int8" else ()
        return *_store((mu, nu), [_DTYPES[moments]] * 2, bounds, state.count), *bounds

    return _assemble(state.count, state.mu, jax.tree.map(convert, *state[1:]), moments)


def convert_moments(state: optax.OptState, moments: Moments) -> optax.OptState:
    """Store the Adam moments inside `state`, ours or optax's, in another format.

    Continue the run with an optimizer built with the same `moments`.
    """
    check_choice("moments", moments, get_args(Moments))

    def holds_moments(node: Any) -> bool:
        return isinstance(node, optax.ScaleByAdamState | BlockMomentsState)

    def convert(node: Any) -> Any:
        if not holds_moments(node):
            return node
        if not isinstance(node.mu, WithResidual):
            return _compress(node, moments)
        converted = convert(node._replace(mu=node.mu.moment))
        residual = convert_residual(node.mu.residual, residual_for(moments))
        return converted._replace(mu=WithResidual(converted.mu, residual))

    if not any(map(holds_moments, jax.tree.leaves(state, is_leaf=holds_moments))):
        raise ValueError(
            f"state, a {type(state).__name__}, holds no Adam moments. Pass what tx.init returned."
        )
    return jax.tree.map(convert, state, is_leaf=holds_moments)


def _check_arguments(
    b1: Any, b2: Any, eps: Any, eps_root: Any, mu_dtype: Any, moments: Moments
) -> None:
    for name, value in {"b2": b2, "b1": b1, "eps": eps, "eps_root": eps_root}.items():
        if isinstance(value, jax.Array) and is_half(value):
            raise ValueError(
                f"{name} is {value.dtype}, and 16 bits round b2 to 1 or eps to 0. "
                f"Pass it as float32. {INJECT_REMEDY}"
            )
        check_range(name, value, 0, 1 if name in ("b1", "b2") else jnp.inf, include_high=False)
    check_choice("moments", moments, get_args(Moments))
    if mu_dtype is not None and moments != "float32":
        raise ValueError(f"mu_dtype={mu_dtype} conflicts with moments={moments!r}. Drop one.")
