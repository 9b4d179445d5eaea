import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import nnx
from flax.training.train_state import TrainState

from methods_jax import optim

FORMATS = [(d, m) for d in ("float32", "bfloat16") for m in ("float32", "bfloat16", "int8")]
each_format = pytest.mark.parametrize(("dtype", "moments"), FORMATS)


def params_of(dtype):
    return {"kernel": jnp.ones((2, 128), dtype), "bias": jnp.ones(3, dtype)}


def steps(tx, params, count, state=None):
    @jax.jit
    def step(params, state):
        updates, state = tx.update(optax.tree.ones_like(params), state, params)
        return optax.apply_updates(params, updates), state

    state = tx.init(params) if state is None else state
    for _ in range(count):
        params, state = step(params, state)
    return params, state


def assert_equal(a, b):
    jax.tree.map(np.testing.assert_array_equal, a, b)


@each_format
def test_inside_optaxs_wrappers(dtype, moments):
    options = {"weight_decay": 0.5, "mask": optim.decay_mask, "moments": moments}
    options |= {"b1": 0.875, "b2": 0.96875}  # inject_hyperparams rounds other values to float32.
    tx, params = optim.adamw(2**-6, **options), params_of(dtype)
    inject = optax.inject_hyperparams(
        optim.adamw, static_args=("mask",), hyperparam_dtype=jnp.float32
    )
    labels = {"kernel": "a", "bias": "b"}
    expected = steps(tx, params, 3)[0]
    assert (expected["kernel"] < expected["bias"][0]).all() and (expected["bias"] < 1).all()
    for wrapped, count in [
        (optax.chain(optax.clip(10), tx), 3),
        (inject(2**-6, **options), 3),
        (optax.MultiSteps(tx, 2), 6),
        (optax.partition({"a": tx, "b": tx}, labels), 3),
        (optax.apply_if_finite(tx, 1), 3),
    ]:
        actual = steps(wrapped, params, count)[0]
        jax.tree.map(
            lambda a, b: np.testing.assert_allclose(np.float32(a), np.float32(b), 1e-6),
            actual,
            expected,
        )


@each_format
def test_tree_map_params_reaches_all_but_the_counts(dtype, moments):
    tx = optim.adamw(optax.constant_schedule(0.1), moments=moments)
    marked = optax.tree_map_params(tx, lambda x: "per parameter", tx.init(params_of(dtype)))
    assert [x for x in jax.tree.leaves(marked) if not isinstance(x, str)] == [0, 0]


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("float32", {"mask": optim.decay_mask}),
        ("float32", {"mask": lambda p: p.ndim > 1}),
        ("bfloat16", {}),
        ("float16", {}),
    ],
)
def test_inject_hyperparams_without_its_options_names_them(dtype, options):
    with pytest.raises(ValueError, match=r"static_args=\('mask',\), hyperparam_dtype"):
        optax.inject_hyperparams(optim.adamw)(0.1, **options).init(params_of(dtype))


@each_format
@pytest.mark.parametrize("mask_as_tree", [False, True])
def test_with_nnx_optimizer_and_linens_train_state(dtype, moments, mask_as_tree):
    params = params_of(dtype)
    model = nnx.Dict(jax.tree.map(nnx.Param, params))
    mask = optim.decay_mask(nnx.state(model)) if mask_as_tree else optim.decay_mask
    tx = optim.adamw(0.01, weight_decay=0.5, mask=mask, moments=moments)
    optimizer = nnx.Optimizer(model, tx, wrt=nnx.Param)
    state = TrainState.create(apply_fn=None, params=params, tx=tx)
    update = nnx.jit(lambda o, m: o.update(m, optax.tree.ones_like(nnx.state(m))))
    apply = jax.jit(lambda s: s.apply_gradients(grads=optax.tree.ones_like(params)))
    for _ in range(3):
        update(optimizer, model)
        state = apply(state)
    expected = steps(tx, params, 3)[0]
    assert_equal(state.params, expected)
    assert_equal(nnx.to_pure_dict(nnx.state(model)), expected)


def through_orbax(folder, state, like):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "state", state)
        checkpointer.wait_until_finished()
        return checkpointer.restore(folder / "state", like)


@each_format
def test_an_orbax_round_trip_changes_nothing(tmp_path, dtype, moments):
    tx = optim.adamw(0.01, mask=optim.decay_mask, moments=moments)
    params, state = steps(tx, params_of(dtype), 2)
    restored = through_orbax(tmp_path, state, tx.init(params))
    assert_equal(steps(tx, params, 2, restored), steps(tx, params_of(dtype), 4))


@pytest.mark.parametrize("order", [1, -1])
def test_a_run_moves_between_optax_and_ours(tmp_path, order):
    options = {"learning_rate": optax.linear_schedule(0.1, 0, 9), "mask": optim.decay_mask}
    first, second = [optax.adamw(**options), optim.adamw(**options)][::order]
    params, state = steps(first, params_of("float32"), 3)
    resumed, _ = steps(second, params, 3, through_orbax(tmp_path, state, second.init(params)))
    unbroken, _ = steps(first, params_of("float32"), 6)
    np.testing.assert_allclose(resumed["kernel"], unbroken["kernel"], rtol=1e-5)


SHARDED = """
import sys, jax, jax.numpy as jnp, numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
jax.config.update("jax_num_cpu_devices", 4)
from methods_jax import optim
assert not {"flax", "gymnax", "jraph", "matplotlib"} & set(sys.modules)
for kind in (AxisType.Auto, AxisType.Explicit):
    mesh = jax.make_mesh((2, 2), ("a", "b"), axis_types=(kind, kind))
    sharding = NamedSharding(mesh, P("a", "b"))
    g = jnp.arange(4096, dtype="bfloat16").reshape(8, 512)
    for moments in ("float32", "bfloat16", "int8"):
        tx = optim.adamw(0.1, moments=moments)
        expected = jax.jit(tx.update)(g, tx.init(g), g)
        with jax.set_mesh(mesh):
            params = jax.device_put(g, sharding)
            first = tx.init(params)
            after = jax.jit(tx.update)(params, first, params)
        arrays = [x for x in jax.tree.leaves((first, after)) if x.ndim]
        assert all(x.sharding.is_equivalent_to(sharding, 2) for x in arrays)
        jax.tree.map(np.testing.assert_array_equal, after, expected)
"""


def test_state_keeps_its_sharding_and_the_import_is_light():
    result = subprocess.run([sys.executable, "-c", SHARDED], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
