"""Where the weights and trace live between updates.

An update rewrites the patch of the state that it visits. Every other entry only follows
z ← decay·z and w ← w + gain·z. The dense store does that at once, and the lazy store when asked.
"""

import dataclasses
import math
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from methods_jax.rl import _cpu
from methods_jax.rl._values import Patch, State, as_index

# How a loop is written: for any device, with hints for a CPU, or to become one CPU kernel.
Style = Literal["plain", "cpu", "kernel"]


def _take(table: Array, index: Array) -> Array:
    # XLA clamps every index, which takes one comparison fewer if it is unsigned.
    return table.at[index.astype(jnp.uint32)].get(mode="promise_in_bounds")


def _put(table: Array, index: Array, rows: Array) -> Array:
    return table.at[index].set(rows, mode="drop", unique_indices=True, wrap_negative_indices=False)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DenseStore:
    """The state as it is. With a trace, an update costs as much as the table is large."""

    state: State

    def once(self, values: Any) -> Any:
        return values

    def settle(self) -> Self:
        return self

    def read(self, index: Array | None) -> Patch:
        tables = self.state.weights, self.state.trace
        return Patch(
            index, *(tables if index is None else jax.tree.map(lambda x: _take(x, index), tables))
        )

    def write(
        self, state: State, patch: Patch, decay: Any, gain: Any, continues: Any
    ) -> "DenseStore":
        _, weights, trace = patch
        if patch.index is not None:
            weights, trace = self.state.weights, self.state.trace
            if trace is not None:
                weights = weights + gain * (decay * trace)
                trace = _put(decay * trace, patch.index, patch.trace)
            weights = _put(weights, patch.index, patch.weights)
        trace = jax.tree.map(lambda z: jnp.where(continues, z, 0), trace)
        return DenseStore(state._replace(weights=weights, trace=trace))

    def close(self) -> State:
        return self.state


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LazyStore:
    """Binary features for a block of steps, at a cost that the table's size hardly affects.

    A row records the slot, that is the step of the block, at which it was last written. For each
    slot two running numbers bring its rows up to date, exactly but for rounding:

        z = decays[slot]·z_written        w = w_written + gains[slot]·z_written

    A write waits until `settle`, at the start of the next step. All reads then follow the one
    change to the table, which lets XLA make that change in place.
    """

    state: State  # Without its weights and trace.
    table: Float[Array, "features columns"]  # Each row: w, then z and the slot if there is a trace.
    index: Int[Array, " active"]  # Of the rows that wait to be written.
    rows: Float[Array, "active columns"]
    slot: Any
    decays: Any
    gains: Any
    style: Style = dataclasses.field(metadata={"static": True})

    @staticmethod
    def block_length(num_features: int) -> int:
        """Balances one pass over the slots per step against one over the table per block."""
        return min(max(150, 5 * math.isqrt(num_features)), _cpu.MAX_SIZE - 1)

    @classmethod
    def open(cls, state: State, num_active: int, length: int, style: Style) -> "LazyStore":
        table = _pack(state.weights, state.trace, 0)
        slot = decays = gains = None
        if state.trace is not None:
            slot, gains = jnp.int32(0), jnp.zeros(length + 1, table.dtype)
            decays = gains.at[0].set(1)
        rest, index = (
            state._replace(weights=None, trace=None),
            jnp.arange(num_active, dtype=jnp.int32),
        )
        return cls(rest, table, index, table[:num_active], slot, decays, gains, style)

    def once(self, values: Any) -> Any:
        """Mark values that several later operations use."""
        return values if self.style == "plain" else _cpu.once(values)

    def settle(self) -> Self:
        """Write the waiting rows, the one change to the table in a step."""
        put = _cpu.put_rows if self.style == "kernel" else _put
        return dataclasses.replace(self, table=put(self.table, self.index, self.rows))

    def read(self, index: Any) -> Patch:
        index = self.once(index)
        return Patch(index, *self._unpack(_take(self.table, index), self.once))

    def write(self, state: State, patch: Patch, decay: Any, gain: Any, continues: Any) -> Self:
        store = dataclasses.replace(self, state=state, index=patch.index)
        if self.slot is None:
            return dataclasses.replace(store, rows=patch.weights)
        slot, (gain, continues) = self.slot + 1, self.once((gain, continues))
        is_new = jnp.arange(len(self.decays), dtype=jnp.int32) == slot
        return dataclasses.replace(
            store,
            rows=_pack(patch.weights, patch.trace, slot),
            slot=slot,
            decays=jnp.where(is_new, 1, decay * self.decays) * continues,
            gains=self.gains + gain * decay * self.decays,
        )

    def close(self) -> State:
        weights, trace = self._unpack(_put(self.table, self.index, self.rows))
        return self.state._replace(weights=weights, trace=trace)

    def _unpack(self, rows: Array, once: Any = lambda x: x) -> tuple[Array, Array | None]:
        if self.slot is None:
            return rows, None
        columns = once(rows.T)  # Vector instructions then run along the tilings.
        (weights, trace), slots = (
            jnp.split(columns[:-2], 2),
            jnp.minimum(as_index(columns[-1:]), len(self.gains) - 1),
        )
        gains, decays = once(_take(self.gains, slots)), once(_take(self.decays, slots))
        return once(weights + gains * trace).T, once(decays * trace).T


def _pack(weights: Array, trace: Array | None, slot: Any) -> Array:
    if trace is None:
        return weights
    slots = jnp.full((len(trace), 2), slot, trace.dtype)  # Twice: even rows are copied faster.
    return jnp.concatenate([weights, trace, slots], axis=1)


Store = DenseStore | LazyStore
