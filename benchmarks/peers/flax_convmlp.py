"""ConvMLP-S from Flax's stock layers, as one would first write it, with our weights."""

from functools import partial

import jax
import optax
from flax import nnx

from benchmarks import inputs
from methods_jax import vision


def _conv(ours, rngs):
    size, _, fan_in, fan_out = ours.kernel.shape
    groups, bias = fan_out if ours.depthwise else 1, ours.bias is not None
    options = {"padding": size // 2, "feature_group_count": groups, "use_bias": bias}
    conv = nnx.Conv(fan_in * groups, fan_out, (size, size), ours.stride, **options, rngs=rngs)
    conv.kernel = ours.kernel
    return conv


def _units(ours, rngs):
    layers = []
    for conv in ours.convs:
        norm = nnx.BatchNorm(conv.kernel.shape[-1], momentum=0.9, rngs=rngs)
        layers += [_conv(conv, rngs), norm, nnx.relu]
    return nnx.Sequential(*layers)


def _layer_norm(ours, rngs):
    return nnx.LayerNorm(len(ours.scale[...]), epsilon=1e-5, rngs=rngs)


class Residual(nnx.Sequential):
    def __call__(self, x):
        return x + super().__call__(x)


def _block(ours, rngs):
    def mlp(part):
        gelu = partial(nnx.gelu, approximate=False)
        drop = nnx.Dropout(ours.drop_path, broadcast_dims=(1, 2, 3), rngs=rngs)
        return Residual(_layer_norm(part.norm, rngs), part.expand, gelu, part.contract, drop)

    connect = _layer_norm(ours.connect_norm, rngs), _conv(ours.connect, rngs)
    return nnx.Sequential(mlp(ours.mlp1), *connect, mlp(ours.mlp2))


def _network(ours, rngs):
    pool = partial(nnx.max_pool, window_shape=(3, 3), strides=(2, 2), padding=((1, 1), (1, 1)))
    layers = [_units(ours.tokenizer, rngs), pool]
    layers += [Residual(_units(block, rngs)) for block in ours.conv_blocks]
    for downsample, stage in zip(ours.downsamples, ours.stages, strict=True):
        layers += [_conv(downsample, rngs), *(_block(block, rngs) for block in stage)]
    return nnx.Sequential(
        *layers, _layer_norm(ours.norm, rngs), lambda x: x.mean((1, 2)), ours.head
    )


def convmlp(train, batch, side, repeats, preset, dtype):
    model = _network(vision.convmlp_s(rngs=nnx.Rngs(0)), nnx.Rngs(0))
    images, labels = inputs.images(batch, side)
    optimizer = nnx.Optimizer(model, optax.adamw(1e-4), wrt=nnx.Param)
    evaluating = nnx.clone(model)
    evaluating.eval()
    predict = partial(jax.jit(lambda model, x: model(x)), evaluating, images)

    @nnx.jit
    def step(model, optimizer, x, y):
        def loss(model):
            return optax.softmax_cross_entropy_with_integer_labels(model(x), y).mean()

        value, gradients = nnx.value_and_grad(loss)(model)
        optimizer.update(model, gradients)
        return value

    work = partial(step, model, optimizer, images, labels) if train else predict
    checksum = predict()[:, :10].std()
    return lambda: [work().block_until_ready() for _ in range(repeats)], checksum
