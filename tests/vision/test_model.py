from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from methods_jax import vision
from methods_jax.vision import _kernels

KERNELS = {
    "conv": (partial(_kernels.conv, stride=1), partial(_kernels.plain_conv, stride=1), False),
    "strided": (partial(_kernels.conv, stride=2), partial(_kernels.plain_conv, stride=2), False),
    "depthwise": (_kernels.depthwise, partial(_kernels.plain_conv, stride=1), True),
    "pool": (lambda x, _: _kernels.max_pool(x), lambda x, _: _kernels.plain_max_pool(x), True),
}


@pytest.mark.parametrize(
    ("size", "channels"),
    [
        ((1, 1), 3),
        ((4, 3), 5),
        ((17, 20), 5),
        ((90, 71), 3),
        ((5, 150), 5),
        ((17, 20), 32),
        ((22, 19), 33),
    ],
)
@pytest.mark.parametrize("name", KERNELS)
def test_fast_kernels_equal_the_plain_ones_under_vmap(name, size, channels):
    fast, plain, depthwise = KERNELS[name]
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 3, *size, channels))
    kernel = rng.normal(size=(2, 3, 3, 1 if depthwise else channels, channels))

    def derivatives(function, x, kernel):
        y, pull_back = jax.vjp(function, x, kernel)
        return y, pull_back(jnp.cos(y)), jax.jvp(function, (x, kernel), (x[::-1], kernel[::-1]))[1]

    actual, expected = (
        jax.jit(jax.vmap(partial(derivatives, f)))(x, kernel) for f in (fast, plain)
    )
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert a.shape == b.shape and np.linalg.norm(a - b) <= 1e-5 * np.linalg.norm(b)


def build(**options):
    sizes = {
        "num_classes": 5,
        "stem_width": 8,
        "conv_blocks": 1,
        "depths": (2, 1, 1),
        "widths": (8, 12, 16),
    }
    return vision.ConvMLP(**sizes | options, rngs=nnx.Rngs(0))


predict = nnx.jit(lambda model, images: model(images, train=False))
IMAGES = np.random.default_rng(0).normal(size=(5, 150, 131, 3)).astype(np.float32)


def test_feature_maps_have_strides_4_to_32():
    maps = nnx.eval_shape(lambda: build().features(IMAGES))
    assert [m.shape[1:] for m in maps] == [(38, 33, 8), (19, 17, 8), (10, 9, 12), (5, 5, 16)]


def test_inference_does_not_depend_on_the_rest_of_the_batch():
    model = build()
    np.testing.assert_allclose(predict(model, IMAGES)[4:], predict(model, IMAGES[4:]), atol=1e-6)


def test_bfloat16_compute_keeps_float32_weights():
    half = build(dtype=jnp.bfloat16)
    assert {x.dtype for x in jax.tree.leaves(nnx.state(half, nnx.Param))} == {np.dtype("float32")}
    np.testing.assert_allclose(predict(half, IMAGES[4:]), predict(build(), IMAGES[4:]), atol=0.01)


def test_stochastic_depth_acts_in_training_only():
    model, call = build(drop_path=0.5), nnx.jit(lambda model: model(IMAGES[:, :32, :32]))
    assert not np.array_equal(call(model), call(model))
    model.eval()
    np.testing.assert_array_equal(call(model), call(model))


def test_augmentations_move_each_image_by_itself():
    images = np.zeros((200, 5, 5, 1), np.float32)
    images[:, 2, 1] = 1
    key = jax.random.key(0)
    assert set(vision.random_flip(key, images).reshape(200, -1).argmax(1).tolist()) == {11, 13}
    moved = vision.random_shift(key, images, 1).reshape(200, -1).argmax(1)
    assert set(moved.tolist()) == {5, 6, 7, 10, 11, 12, 15, 16, 17}


def test_bad_images_are_named():
    with pytest.raises(ValueError, match="NCHW"):
        build()(IMAGES.transpose(0, 3, 1, 2))
    with pytest.raises(TypeError, match="uint8"):
        build()(IMAGES.astype(np.uint8))
