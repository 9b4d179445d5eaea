"""Saving a run through Orbax, so that the same call can resume it."""

import contextlib
import json
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from methods_jax._checks import check_range
from methods_jax.training._devices import on_any_process

FORMAT_VERSION = 1
_MARKER, _DRAFT = "run.json", "run.json.draft"


class Checkpoints:
    """The last two saves of one run. Each is a pytree of arrays and a record of its progress.

    Args:
        run: JSON values that tell this run from others. A folder saved with others is refused.
        every: The seconds between saves.
    """

    def __init__(self, folder: str | Path, run: Mapping[str, Any], every: float) -> None:
        check_range("save_every", every, 0)
        self.folder, self.every = Path(folder).absolute(), every
        self.run = json.loads(json.dumps(run, default=lambda x: np.asarray(x).tolist()))
        self.interrupted, self._last_save = False, time.monotonic()
        self._check_folder()

    def restore(self, like: Callable[[Any], Any]) -> tuple[Any, Any] | None:
        """The newest arrays and record, if any. `like(record)` gives shapes and shardings."""
        if not (self.folder / _MARKER).exists():
            return None
        with self._manager() as (manager, args):
            if (number := manager.latest_step()) is None:
                return None
            try:
                record = manager.restore(
                    number, args=args.Composite(record=args.JsonRestore())
                ).record
                leaves, structure = jax.tree.flatten(like(record))
                # Not strict, since a table has rows of zeros to suit its number of devices.
                wanted = args.Composite(arrays=args.StandardRestore(_named(leaves), strict=False))
                arrays = manager.restore(number, args=wanted).arrays
            except Exception as error:  # Orbax and TensorStore raise many kinds.
                raise ValueError(
                    f"The checkpoint {self.folder / str(number)} is damaged ({_brief(error)}). "
                    "Remove that folder to resume from the one before it."
                ) from error
        leaves = [arrays.get(str(i), leaf) for i, leaf in enumerate(leaves)]
        return jax.tree.unflatten(structure, leaves), record

    def save(self, arrays: Any, record: Any) -> None:
        """An earlier save is removed only once this one is whole."""
        try:
            if jax.process_index() == 0 and not (self.folder / _MARKER).exists():
                self.folder.mkdir(parents=True, exist_ok=True)
                marker = {"format_version": FORMAT_VERSION, "run": self.run}
                (self.folder / _DRAFT).write_text(json.dumps(marker))
                (self.folder / _DRAFT).replace(self.folder / _MARKER)
            with self._manager() as (manager, args):
                items = args.Composite(
                    arrays=args.StandardSave(_named(jax.tree.leaves(arrays))),
                    record=args.JsonSave(record),
                )
                manager.save((manager.latest_step() or 0) + 1, args=items)
        except (OSError, ValueError) as error:
            raise OSError(
                f"Cannot write a checkpoint to {self.folder} ({_brief(error)}). Earlier ones are "
                "intact. Free some disk space, then run again to resume."
            ) from error
        self._last_save = time.monotonic()

    def save_if_due(self, contents: Callable[[], tuple[Any, Any]]) -> None:
        """Save if it is time to. After Ctrl-C, save and then raise `KeyboardInterrupt`."""
        stop = on_any_process(self.interrupted)
        if stop or on_any_process(time.monotonic() - self._last_save >= self.every):
            self.save(*contents())
        if stop:
            raise KeyboardInterrupt(f"Saved to {self.folder}. Run again to resume.")

    @contextlib.contextmanager
    def deferring_interrupts(self) -> Iterator[None]:
        """The first Ctrl-C waits for `save_if_due`. A second one acts at once."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def defer(*_: Any) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, before)

        before = signal.signal(signal.SIGINT, defer)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, before)

    @contextlib.contextmanager
    def _manager(self) -> Iterator[Any]:
        import orbax.checkpoint as ocp  # It takes a second, and many runs never need it.

        options = ocp.CheckpointManagerOptions(
            max_to_keep=2, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        with ocp.CheckpointManager(self.folder, options=options) as manager:
            yield manager, ocp.args

    def _check_folder(self) -> None:
        marker = self.folder / _MARKER
        if not self.folder.exists() or {p.name for p in self.folder.iterdir()} <= {_DRAFT}:
            return
        try:
            saved = json.loads(marker.read_bytes())
            version, run = saved["format_version"], saved["run"]
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise FileExistsError(
                f"{self.folder} holds files, but no {_MARKER} of ours. Choose a new folder."
            ) from None
        if version > FORMAT_VERSION:
            raise ValueError(f"{marker} has format version {version}. Upgrade methods-jax.")
        for name, now in self.run.items():
            if not _agree(then := run.get(name, now), now):
                raise ValueError(
                    f"{self.folder} belongs to another run: its {name} was {str(then)[:60]}, "
                    f"and is now {str(now)[:60]}. Change that back, or choose a new folder."
                )


def checksum(tree: Any) -> float:
    """A number that tells different weights or data apart, but not different rounding."""
    total, waves = 0.0, np.cos(np.arange(2**16))
    for leaf in jax.tree.leaves(tree):
        is_key = jnp.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)
        values = np.asarray(jax.random.key_data(leaf) % 997 if is_key else leaf).ravel()
        for start in range(0, len(values), len(waves)):
            part = values[start : start + len(waves)].astype(complex)
            terms = np.arcsinh(np.nan_to_num(part.real + part.imag / 2, posinf=0, neginf=0))
            total += (2 + math.sin(start)) * float(terms @ waves[: len(part)])
    return total


def _agree(then: Any, now: Any) -> bool:
    if isinstance(then, float) and isinstance(now, float):
        return math.isclose(then, now, rel_tol=1e-5)
    return then == now


def _named(leaves: list[Any]) -> dict[str, Any]:
    """Orbax refuses empty arrays."""
    return {str(i): leaf for i, leaf in enumerate(leaves) if leaf.size}


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:200]
