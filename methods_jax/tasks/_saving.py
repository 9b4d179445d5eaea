"""A saved model: a folder with versioned JSON and safetensors. Loading runs no code from it."""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from jax.experimental import multihost_utils
from safetensors import SafetensorError

from methods_jax.tasks._formats import KINDS

FORMAT_VERSION = 1
CHECKPOINTS = "checkpoints"  # Where a `train` command keeps them until its model is saved.


def save(model: Any, folder: str | Path) -> None:
    """Write a trained model, with all that it needs, to a folder that is new or empty.

    `model` is a `MoleculeModel`, `ImageModel`, `Embeddings`, `RelDiffClassifier`,
    `GraphTransformer` or `ConvMLP`. With several processes, all call this and the first writes.
    """
    kind = next((name for name, kind in KINDS.items() if isinstance(model, kind.type)), None)
    if kind is None:
        names = [kind.type.__name__ for kind in KINDS.values()]
        raise TypeError(f"model is a {type(model).__name__}. Pass one of {names}.")
    config, arrays = KINDS[kind].describe(model)
    config = {"format_version": FORMAT_VERSION, "kind": kind} | config
    if jax.process_index() == 0:
        check_free(Path(folder))
        tensors = {name: np.array(x, order="C") for name, x in arrays.items()}
        files = {
            "weights.safetensors": safetensors.numpy.save(tensors),
            # This comes last, so a folder that has it is whole.
            "model.json": json.dumps(config, default=lambda x: x.tolist()).encode(),
        }
        _write(Path(folder), files)
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices("saved")


def _write(folder: Path, files: dict[str, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".draft-") as draft:
        for name, content in files.items():
            Path(draft, name).write_bytes(content)
        for name in files:
            Path(draft, name).replace(folder / name)


def check_free(folder: Path) -> None:
    """An unfinished run may have left its checkpoints, and a draft."""
    if folder.exists() and (
        not folder.is_dir()
        or any(p.name != CHECKPOINTS and not p.name.startswith(".draft-") for p in folder.iterdir())
    ):
        raise FileExistsError(f"{folder} already holds files. Choose a new folder, or empty it.")


def save_run(model: Any, out: Path, metrics: dict[str, Any], *checkpoints: Path) -> dict[str, Any]:
    """Save a `train` command's model and metrics, and then drop the `checkpoints` that it wrote."""
    save(model, out)
    if jax.process_index() == 0:
        (out / "metrics.json").write_text(json.dumps({"format_version": 1} | metrics, indent=1))
        for folder in checkpoints:
            shutil.rmtree(folder)
        with contextlib.suppress(OSError):  # Anything else in there is not ours.
            (out / CHECKPOINTS).rmdir()
    return metrics


def load(folder: str | Path) -> Any:
    """The model that `save` or a `train` command wrote, in evaluation mode."""
    folder = Path(folder)
    if not (folder / "model.json").is_file():
        raise FileNotFoundError(f"{folder} has no model.json. Pass the folder of a saved model.")
    try:
        config = json.loads((folder / "model.json").read_bytes())
        if config["format_version"] <= FORMAT_VERSION:
            arrays = safetensors.numpy.load_file(folder / "weights.safetensors")
            return KINDS[config["kind"]].rebuild(config, arrays)
    except (ValueError, KeyError, TypeError, SafetensorError) as error:
        raise ValueError(f"{folder} is damaged ({error!r}). Copy or save it again.") from None
    raise ValueError(
        f"{folder} has format version {config['format_version']}, and this release reads up to "
        f"{FORMAT_VERSION}. Upgrade methods-jax."
    )


def load_as(folder: str | Path, wanted: type, command: str) -> Any:
    model = load(folder)
    if not isinstance(model, wanted):
        raise ValueError(
            f"{folder} holds a model of type {type(model).__name__}. "
            f"Pass a folder written by `{command} train`."
        )
    return model
