"""A saved model: a folder with versioned JSON and safetensors. Loading runs no code from it."""

import json
import tempfile
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import nnx
from safetensors import SafetensorError

from methods_jax import kg
from methods_jax.tasks._embeddings import Embeddings
from methods_jax.tasks._reldiff import RelDiffClassifier
from methods_jax.tasks._text import TextModel

FORMAT_VERSION = 1

Arrays = dict[str, np.ndarray]


def save(model: Embeddings | RelDiffClassifier, folder: str | Path) -> None:
    """Write `model`, with its vocabularies, to a folder that is new or empty."""
    folder = Path(folder)
    check_free(folder)
    if isinstance(model, Embeddings):
        name = type(model.model).__name__.lower()
        if kg.MODELS.get(name) is not type(model.model):
            raise TypeError(
                f"model holds a {type(model.model).__name__}. Only {list(kg.MODELS)} save."
            )
        config = {"kind": "embeddings", "model": name, "dim": model.model.dim} | _labels(
            model.vocabulary
        )
        arrays = _arrays(model.model)
    elif isinstance(model, RelDiffClassifier) and hasattr(model, "coef_"):
        config, arrays = _describe_classifier(model)
    else:
        raise TypeError(f"model is {model!r}. Pass Embeddings or a fitted RelDiffClassifier.")
    text = json.dumps({"format_version": FORMAT_VERSION} | config, default=lambda x: x.tolist())
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as draft:
        files = {
            "weights.safetensors": safetensors.numpy.save(
                {n: np.array(x, order="C") for n, x in arrays.items()}
            ),
            "model.json": text.encode(),
        }
        for name, content in files.items():
            Path(draft, name).write_bytes(content)
        for name in files:  # model.json comes last, so a folder that has it is whole.
            Path(draft, name).replace(folder / name)


def check_free(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} already holds files. Choose a new folder, or empty it.")


def load(folder: str | Path) -> Any:
    """The `Embeddings` or `RelDiffClassifier` that `save` or a `train` command wrote."""
    folder = Path(folder)
    if not (folder / "model.json").is_file():
        raise FileNotFoundError(f"{folder} has no model.json. Pass the folder of a saved model.")
    try:
        config = json.loads((folder / "model.json").read_bytes())
        if config["format_version"] <= FORMAT_VERSION:
            arrays = safetensors.numpy.load_file(folder / "weights.safetensors")
            return {"embeddings": _load_embeddings, "reldiff": _load_classifier}[config["kind"]](
                config, arrays
            )
    except (ValueError, KeyError, TypeError, SafetensorError) as error:
        raise ValueError(f"{folder} is damaged ({error!r}). Copy or save it again.") from None
    raise ValueError(
        f"{folder} has format version {config['format_version']}, and this release reads up to "
        f"{FORMAT_VERSION}. Upgrade methods-jax."
    )


def _labels(vocabulary: kg.Vocabulary) -> dict[str, Any]:
    return {"entities": list(vocabulary.entities), "relations": list(vocabulary.relations)}


def _variables(module: nnx.Module, prefix: str) -> dict[str, nnx.Variable]:
    flat = nnx.to_flat_state(nnx.state(module))
    return {prefix + ".".join(map(str, path)): variable for path, variable in flat}


def _arrays(module: nnx.Module, prefix: str = "") -> Arrays:
    return {
        name: np.asarray(variable[...]) for name, variable in _variables(module, prefix).items()
    }


def _fill(module: Any, arrays: Arrays, prefix: str = "") -> Any:
    for name, variable in _variables(module, prefix).items():
        if arrays[name].shape != variable.shape:
            raise ValueError(f"{name} has shape {arrays[name].shape}, not {variable.shape}")
        variable.set_value(jnp.asarray(arrays[name]))
    module.eval()
    return module


def _load_embeddings(config: dict[str, Any], arrays: Arrays) -> Embeddings:
    sizes = len(config["entities"]), len(config["relations"]), config["dim"]
    model = nnx.eval_shape(lambda: kg.MODELS[config["model"]](*sizes, rngs=nnx.Rngs(0)))
    return Embeddings(_fill(model, arrays), kg.Vocabulary(config["entities"], config["relations"]))


def _describe_classifier(model: RelDiffClassifier) -> tuple[dict[str, Any], Arrays]:
    config = {
        "kind": "reldiff",
        "params": model.get_params(deep=False) | {"embeddings": None, "cache": None},
        "classes": model.classes_,
        "threshold": model.threshold_,
    }
    arrays = {"stacker.weight": model.coef_, "stacker.bias": model.intercept_}
    if model.text_ is not None:
        config["terms"] = model.text_.terms
        arrays |= {f"text.{name}": getattr(model.text_, name) for name in TextModel._fields[1:]}
    if model.relations_ is not None:
        config |= _labels(model.vocabulary_)
        arrays |= _arrays(model.relations_, "relations.")
    return config, arrays


def _load_classifier(config: dict[str, Any], arrays: Arrays) -> RelDiffClassifier:
    model = RelDiffClassifier(
        **config["params"] | {"cache": None}
    )  # A file names no place to write.
    model.classes_, model.threshold_ = np.array(config["classes"]), config["threshold"]
    model.coef_, model.intercept_ = arrays["stacker.weight"], arrays["stacker.bias"]
    model.text_ = model.relations_ = None
    if "terms" in config:
        model.text_ = TextModel(
            config["terms"], *(arrays[f"text.{n}"] for n in TextModel._fields[1:])
        )
    if "entities" in config:
        model.vocabulary_ = kg.Vocabulary(config["entities"], config["relations"])
        tables = (arrays[f"relations.encoder.{name}"] for name in ("entities", "relations"))
        model.relations_ = _fill(model.build_relations(*tables), arrays, "relations.")
    return model
