import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.test_util import check_grads

from methods_jax import layers


def test_batch_norm_survives_a_large_mean():
    y = layers.BatchNorm(1)(jnp.array([[10000.0], [10001.0]]))
    np.testing.assert_allclose(y, [[-1], [1]], atol=1e-4)


def test_batch_norm_ignores_padding_and_tracks_the_unbiased_variance():
    x, mask = np.float32(np.random.default_rng(0).normal(3, 2, (9, 4))), np.arange(9) < 6
    norm, real = layers.BatchNorm(4), x[:6]
    y = norm(jnp.where(mask[:, None], x, 1e9), jnp.array(mask))
    np.testing.assert_allclose(
        y[:6], (real - real.mean(0)) / np.sqrt(real.var(0) + 1e-5), atol=1e-5
    )
    np.testing.assert_allclose(norm.mean[...], 0.1 * real.mean(0), rtol=1e-5)
    np.testing.assert_allclose(norm.var[...], 0.9 + 0.1 * real.var(0, ddof=1), rtol=1e-5)


@pytest.mark.parametrize("name", ["batch", "layer"])
def test_stated_derivatives_match_finite_differences(name):
    def apply(x):
        return (
            layers.BatchNorm(3)(x, jnp.arange(6) < 5) if name == "batch" else layers.LayerNorm(3)(x)
        )

    with jax.enable_x64():
        check_grads(jax.jit(apply), (jax.random.normal(jax.random.key(0), (6, 3)),), order=2)


def test_linear_layers_start_as_pytorchs():
    kernel = layers.torch_linear(400, 200, rngs=nnx.Rngs(0)).kernel[...]
    assert 0.0499 < abs(kernel).max() <= 0.05
    assert kernel.std() == pytest.approx(0.05 / 3**0.5, rel=0.01)
