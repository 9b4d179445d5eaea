import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from methods_jax import optim

MOMENTS = ["float32", "bfloat16", "int8"]


def run(tx, params, gradient, steps, state=None, keep_updates=True):
    def step(carry, t):
        params, state = carry
        updates, state = tx.update(gradient(params, t), state, params)
        return (optax.apply_updates(params, updates), state), updates if keep_updates else None

    return jax.lax.scan(
        step, (params, tx.init(params) if state is None else state), jnp.arange(steps)
    )


def ones(params, t):
    return jnp.ones_like(params)


@pytest.mark.parametrize("moments", MOMENTS)
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_steps_below_the_spacing_add_up(dtype, moments):
    tx = optim.adamw(1e-3, weight_decay=0, moments=moments)
    (theta, _), updates = run(tx, jnp.ones(256, dtype), ones, 500)
    assert theta.dtype == updates.dtype == dtype
    assert np.float32(theta).mean() == pytest.approx(0.5, abs=0.002)
    # One code of v is worth up to 1/8 of it, and so 1/16 of the distance travelled.
    np.testing.assert_allclose(
        np.float32(theta), 0.5, atol=0.5 / 16 if moments == "int8" else 2**-7
    )


def test_compensation_goes_last_in_a_chain():
    tx = optax.chain(
        optim.adamw(1e-3, weight_decay=0), optax.scale(0.5), optim.compensate_rounding()
    )
    (theta, _), _ = run(tx, jnp.ones(8, jnp.bfloat16), ones, 500)
    np.testing.assert_allclose(np.float32(theta), 0.75, atol=2**-8)


def test_an_8_bit_residual_keeps_tiny_steps():
    tx = optim.adamw(5e-6, weight_decay=0, moments="int8")
    (theta, _), _ = run(tx, jnp.full(256, 1.5, jnp.bfloat16), ones, 20_000, keep_updates=False)
    np.testing.assert_allclose(np.float32(theta), 1.4, atol=2**-7)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_16_bit_weights_are_the_float32_ones_rounded(dtype):
    grads = jax.random.normal(jax.random.key(0), (300, 500), dtype) + 0.2
    start = jax.random.normal(jax.random.key(1), 500, dtype)
    tx = optim.adamw(1e-3, weight_decay=0.1)
    (half, _), _ = run(tx, start, lambda _, t: grads[t], 300)
    (full, _), _ = run(tx, jnp.float32(start), lambda _, t: jnp.float32(grads[t]), 300)
    np.testing.assert_allclose(np.float32(half), full, rtol=float(jnp.finfo(dtype).eps), atol=2e-5)


@pytest.mark.parametrize("moments", MOMENTS)
def test_float16_with_zero_gradient_stays_put(moments):
    start = jnp.array([1, 0, 6e-8, -65504], jnp.float16)
    tx = optim.adamw(1e-3, weight_decay=0, moments=moments)
    np.testing.assert_array_equal(run(tx, start, lambda p, _: 0 * p, 5)[0][0], start)


@pytest.mark.parametrize("moments", ["bfloat16", "int8"])
def test_compact_moments_do_not_stall(moments):
    """They must rise to g², and fall again once the gradient is ten times smaller."""
    tx = optim.adamw(1.0, weight_decay=0, moments=moments)
    _, updates = run(
        tx, jnp.zeros(256), lambda p, t: p * 0 + jnp.where(t < 6000, 1.1, 0.11), 20_000
    )
    np.testing.assert_allclose(updates[jnp.array([5999, -1])].mean(1), -1, rtol=0.01)


@pytest.mark.parametrize("moments", ["bfloat16", "int8"])
def test_compact_moments_track_gradients_of_any_scale(moments):
    scales = 10 ** jax.random.uniform(jax.random.key(0), (4, 256), minval=-1.5, maxval=1.5)
    scales *= jnp.array([[1e-6], [1e-2], [1], [1e6]])

    def gradient(_, t):
        return scales * (
            0.5 + jax.random.normal(jax.random.fold_in(jax.random.key(1), t), (4, 256))
        )

    compact, full = (
        run(optim.adamw(1e-3, eps=1e-20, moments=m), jnp.zeros((4, 256)), gradient, 2000)[0][0]
        for m in (moments, "float32")
    )
    np.testing.assert_allclose(compact.mean(1), full.mean(1), rtol=0.015)
    assert np.std(compact / full) < (0.08 if moments == "int8" else 0.02)


def size(tree):
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))


@pytest.mark.parametrize(
    "shape", [(2048, 2048), (512, 50257), (10**6,), (3, 3, 256, 64), (10**5, 3)]
)
def test_bytes_per_parameter(shape):
    def state_bytes(dtype, moments):
        tx = optim.adamw(1e-3, moments=moments)
        return size(jax.eval_shape(tx.init, jax.ShapeDtypeStruct(shape, dtype))) / np.prod(shape)

    assert state_bytes(jnp.float32, "int8") <= 2.1
    assert state_bytes(jnp.float32, "bfloat16") <= 4.001
    assert 2 + 2 + state_bytes(jnp.bfloat16, "int8") <= 7.2


@given(st.lists(st.sampled_from([0, 1, 3, 7, 96, 131]), max_size=2), st.integers(-12, 12))
def test_converted_moments_keep_their_values(shape, exponent):
    g = np.float32(np.random.default_rng(0).uniform(0.1, 1, shape) * (-10.0) ** exponent)
    state = optax.adamw(0.1).update(g, optax.adamw(0.1).init(g), g)[1]
    for moments, error in [("bfloat16", 2**-7), ("int8", 2**-3)]:
        convert = jax.jit(optim.convert_moments, static_argnums=1)
        compact, fresh = (
            convert(state, moments),
            jax.eval_shape(optim.adamw(0.1, moments=moments).init, g),
        )
        assert jax.tree.structure(compact) == jax.tree.structure(fresh) and size(compact) == size(
            fresh
        )
        jax.tree.map(
            lambda a, b, e=error: np.testing.assert_allclose(a, b, e),
            convert(compact, "float32"),
            state,
        )


def test_a_bfloat16_run_goes_on_after_conversion():
    tx, compact = (optim.adamw(1e-3, weight_decay=0, moments=m) for m in ("float32", "int8"))
    (theta, state), _ = run(tx, jnp.ones(128, jnp.bfloat16), ones, 250)
    state = optim.convert_moments(state, "int8")
    assert size(state) == size(compact.init(theta))
    (theta, _), _ = run(compact, theta, ones, 250, state)
    assert np.float32(theta).mean() == pytest.approx(0.5, abs=0.002)


@pytest.mark.parametrize("moments", MOMENTS)
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_a_nan_gradient_is_not_hidden(dtype, moments):
    (theta, _), _ = run(
        optim.adamw(0.1, moments=moments), jnp.ones(4, dtype), lambda p, _: p * jnp.nan, 1
    )
    assert np.isnan(np.float32(theta)).all()
