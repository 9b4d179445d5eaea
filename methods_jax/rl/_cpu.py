"""Making XLA run a loop of tiny steps quickly on a CPU.

Its runtime dispatches each operation of a loop by itself, which takes far longer than the few
additions of a TD step. It compiles only very small loops into one kernel, and marks those with an
attribute that we can set too. Such a kernel can hold only plain operations on small arrays.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

from methods_jax._xla import call_apart

MAX_SIZE = 2048  # Of an array in one run's step. Larger ones gain more from threads.
_GROUP = 64  # Runs in one kernel: enough to hide each other's waits for memory.
_GROUP_BYTES = 2**22  # Larger tables go in smaller groups, to stay in cache.
# No sums or matrix products: XLA may hand those to a library, which a kernel cannot call.
_PLAIN = """
    abs add and argmax argmin atan2 bitcast_convert_type broadcast_in_dim ceil clamp concatenate
    convert_element_type copy cos div eq erf_inv exp expm1 floor ge gt integer_pow iota is_finite le
    log log1p logistic lt max min mul ne neg not optimization_barrier or pad pow random_bits
    random_fold_in random_split random_unwrap random_wrap reduce_and reduce_or
    rem reshape rev round rsqrt select_n shift_left shift_right_arithmetic
    shift_right_logical sign sin slice split sqrt square squeeze stack stop_gradient sub tan tanh
    transpose unstack xla_metadata_value xor
"""


def fits_one_kernel(step: core.Jaxpr) -> bool:
    """Whether a loop of `step` may be passed to `as_one_kernel`."""
    plain = set(_PLAIN.split())

    def fits(equation: core.JaxprEqn) -> bool:
        name = equation.primitive.name
        if name in ("jit", "custom_jvp_call"):
            inner = core.jaxprs_in_params(equation.params)
            return all(fits(equation) for jaxpr in inner for equation in jaxpr.eqns)
        if name in ("gather", "dynamic_slice", "dynamic_update_slice"):
            touched = [equation.invars[1] if "update" in name else equation.outvars[0]]
        elif name in plain:
            touched = [*equation.invars, *equation.outvars]
        else:
            return False
        return all(math.prod(getattr(x.aval, "shape", ())) <= MAX_SIZE for x in touched)

    return all(map(fits, dce_jaxpr(step, [True] * len(step.outvars))[0].eqns))


def as_one_kernel(loop: Callable[..., Any], table: jax.Array, *args: Any) -> Any:
    """`loop(table, *args)` as one kernel. The loop must use `table`."""

    # XLA aborts on a kernel that ignores an argument. So this one returns `args` as well, and the
    # barriers keep JAX from pruning them.
    def echoing(table: jax.Array, *args: Any) -> Any:
        return loop(table, *args), jax.lax.optimization_barrier(args)

    outputs = call_apart(echoing, table, *args, xla_cpu_small_call="true")
    return jax.lax.optimization_barrier(outputs)[0]


def once(values: Any) -> Any:
    """The identity, as a boundary for fusion. XLA would compute `values` anew for every use."""
    return call_apart(jax.lax.optimization_barrier, values)


def with_batching(one: Callable[..., Any], many: Callable[..., Any]) -> Callable[..., Any]:
    """`one`, which any depth of `vmap` turns into `many` over a single leading axis."""
    single, flat = custom_vmap(one), custom_vmap(many)

    def broadcast(size: int, batched: Any, args: Any) -> Any:
        return jax.tree.map(
            lambda has_axis, x: x if has_axis else jnp.broadcast_to(x, (size, *jnp.shape(x))),
            tuple(batched),
            args,
        )

    @single.def_vmap
    def add_axis(size: int, batched: Any, *args: Any) -> Any:
        outputs = flat(*broadcast(size, batched, args))
        return outputs, jax.tree.map(lambda _: True, outputs)

    @flat.def_vmap
    def merge_axes(size: int, batched: Any, *args: Any) -> Any:
        outputs = flat(
            *jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), broadcast(size, batched, args))
        )
        outputs = jax.tree.map(lambda x: x.reshape(size, len(x) // size, *x.shape[1:]), outputs)
        return outputs, jax.tree.map(lambda _: True, outputs)

    return single


def in_groups(run: Callable[..., Any]) -> Callable[..., Any]:
    """`vmap(run)` over equal groups, one after another."""

    def many(*args: Any) -> Any:
        size = len(jax.tree.leaves(args)[0])
        run_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(args)) // size
        groups = -(-size // min(max(_GROUP_BYTES // run_bytes, 1), _GROUP))
        members = (np.arange(groups * -(-size // groups)) % size).reshape(groups, -1)
        outputs = jax.lax.map(
            lambda group: jax.vmap(run)(*group), jax.tree.map(lambda x: x[members], args)
        )
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[:size], outputs)

    return many


def _put_rows_of_runs(tables: jax.Array, index: jax.Array, rows: jax.Array) -> jax.Array:
    def put(run: jax.Array, tables: jax.Array) -> jax.Array:
        for i in range(index.shape[1]):
            corner = run, index[run, i].astype(jnp.uint32), jnp.uint32(0)
            tables = jax.lax.dynamic_update_slice(tables, rows[run, i][None, None], corner)
        return tables

    return jax.lax.fori_loop(jnp.uint32(0), jnp.uint32(len(index)), put, tables)


# `table.at[index].set(rows)` without the scatter, which a kernel cannot hold.
put_rows = with_batching(
    lambda *args: _put_rows_of_runs(*(x[None] for x in args))[0], _put_rows_of_runs
)
