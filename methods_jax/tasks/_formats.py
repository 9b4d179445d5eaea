"""Each kind of model as JSON and named arrays. Users' files hold these names, so they stay."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from methods_jax import graph, kg, vision
from methods_jax.data._molecules import MoleculeFeatures
from methods_jax.tasks._embeddings import Embeddings
from methods_jax.tasks._images import ImageModel
from methods_jax.tasks._molecules import MoleculeModel, Target
from methods_jax.tasks._reldiff import RelDiffClassifier
from methods_jax.tasks._text import TextModel

Config = dict[str, Any]
Arrays = dict[str, np.ndarray]


class Kind(NamedTuple):
    type: type
    describe: Callable[[Any], tuple[Config, Arrays]]
    rebuild: Callable[[Config, Arrays], Any]


def _names(module: nnx.Module, prefix: str) -> list[tuple[nnx.Variable, str | list[str]]]:
    """Each weight's name. Layers that are stacked in memory have a name each."""
    entries: list[tuple[nnx.Variable, str | list[str]]] = []
    for path, variable in nnx.to_flat_state(nnx.state(module, nnx.Not(nnx.RngState))):
        name = prefix + ".".join(map(str, path))
        if isinstance(module, graph.GraphTransformer) and path[0] == "layers":
            each = [name.replace("layers.", f"layers.{i}.", 1) for i in range(module.depth)]
            entries.append((variable, each))
        else:
            entries.append((variable, name))
    return entries


def _arrays(module: nnx.Module, prefix: str = "") -> Arrays:
    arrays: Arrays = {}
    for variable, name in _names(module, prefix):
        value = np.asarray(variable[...])
        arrays |= {name: value} if isinstance(name, str) else dict(zip(name, value, strict=True))
    return arrays


def _fill(module: Any, arrays: Arrays, prefix: str = "") -> Any:
    for variable, name in _names(module, prefix):
        value = arrays[name] if isinstance(name, str) else np.stack([arrays[n] for n in name])
        if value.shape != variable.shape:
            raise ValueError(f"{name} has shape {value.shape}, not {variable.shape}")
        variable.set_value(jnp.asarray(value))
    for _, stream in nnx.iter_graph(module):
        if isinstance(stream, nnx.RngStream):
            stream.key.set_value(jax.random.split(jax.random.key(0), stream.key.shape))
            stream.count.set_value(jnp.zeros(stream.count.shape, stream.count.dtype))
    module.eval()
    return module


def _describe_network(network: Any, prefix: str = "") -> tuple[Config, Arrays]:
    return {"network": network.config}, _arrays(network, prefix)


def _load_graph(config: Config, arrays: Arrays, prefix: str = "") -> graph.GraphTransformer:
    shell = nnx.eval_shape(lambda: graph.GraphTransformer(**config["network"], rngs=nnx.Rngs(0)))
    return _fill(shell, arrays, prefix)


def _load_convmlp(config: Config, arrays: Arrays) -> vision.ConvMLP:
    def build() -> vision.ConvMLP:
        model = vision.ConvMLP(**config["network"], rngs=nnx.Rngs(0))
        return vision.fold_batch_norm(model) if "tokenizer.convs.0.bias" in arrays else model

    return _fill(nnx.eval_shape(build), arrays)


def _describe_molecules(model: MoleculeModel) -> tuple[Config, Arrays]:
    config = {
        "network": model.networks[0].config,
        "ensemble": len(model.networks),
        "features": dataclasses.asdict(model.features),
        "targets": [target._asdict() for target in model.targets],
    }
    each = (_arrays(network, f"{i}.") for i, network in enumerate(model.networks))
    return config, {name: x for arrays in each for name, x in arrays.items()}


def _load_molecules(config: Config, arrays: Arrays) -> MoleculeModel:
    networks = [_load_graph(config, arrays, f"{i}.") for i in range(config["ensemble"])]
    targets = [Target(**target) for target in config["targets"]]
    return MoleculeModel(networks, MoleculeFeatures(**config["features"]), targets)


def _describe_images(model: ImageModel) -> tuple[Config, Arrays]:
    config, arrays = _describe_network(model.network)
    return config | {"classes": model.classes, "size": model.size, "crop": model.crop}, arrays


def _load_images(config: Config, arrays: Arrays) -> ImageModel:
    network = _load_convmlp(config, arrays)
    return ImageModel(network, config["classes"], tuple(config["size"]), config["crop"])


def _labels(vocabulary: kg.Vocabulary) -> Config:
    return {"entities": list(vocabulary.entities), "relations": list(vocabulary.relations)}


def _describe_embeddings(embeddings: Embeddings) -> tuple[Config, Arrays]:
    model, name = embeddings.model, type(embeddings.model).__name__.lower()
    if kg.MODELS.get(name) is not type(model):
        raise TypeError(f"model holds a {type(model).__name__}. Only {list(kg.MODELS)} save.")
    return {"model": name, "dim": model.dim} | _labels(embeddings.vocabulary), _arrays(model)


def _load_embeddings(config: Config, arrays: Arrays) -> Embeddings:
    sizes = len(config["entities"]), len(config["relations"]), config["dim"]
    model = nnx.eval_shape(lambda: kg.MODELS[config["model"]](*sizes, rngs=nnx.Rngs(0)))
    return Embeddings(_fill(model, arrays), kg.Vocabulary(config["entities"], config["relations"]))


def _describe_classifier(model: RelDiffClassifier) -> tuple[Config, Arrays]:
    if not hasattr(model, "coef_"):
        raise TypeError(f"model is {model!r}, which is not fitted. Call fit first.")
    config = {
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


def _load_classifier(config: Config, arrays: Arrays) -> RelDiffClassifier:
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


KINDS = {
    "graph_transformer": Kind(graph.GraphTransformer, _describe_network, _load_graph),
    "convmlp": Kind(vision.ConvMLP, _describe_network, _load_convmlp),
    "molecules": Kind(MoleculeModel, _describe_molecules, _load_molecules),
    "images": Kind(ImageModel, _describe_images, _load_images),
    "embeddings": Kind(Embeddings, _describe_embeddings, _load_embeddings),
    "reldiff": Kind(RelDiffClassifier, _describe_classifier, _load_classifier),
}
