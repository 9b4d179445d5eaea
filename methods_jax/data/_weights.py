"""Files of PyTorch weights."""

import argparse
import pickle
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from methods_jax._extras import require


def read_weights(path: str | Path) -> dict[str, np.ndarray]:
    """The state dict in a `.safetensors` or PyTorch file, for `from_torch`. No code in it runs.

    From a training checkpoint such as timm's, this takes the averaged weights if there are any.
    """
    if Path(path).suffix.lower() == ".safetensors":
        try:
            return safetensors.numpy.load_file(path)
        except safetensors.SafetensorError as error:
            raise ValueError(f"{path} cannot be read: {error}. Copy it again.") from None
    torch = require("torch", "torch")
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):  # timm saves its arguments.
            content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError):
        content = None
    for name in ("state_dict_ema", "model_ema", "state_dict", "model"):
        if isinstance(content, Mapping) and isinstance(content.get(name), Mapping):
            content = content[name]
    if not isinstance(content, Mapping) or not all(map(torch.is_tensor, content.values())):
        raise ValueError(
            f"{path} is damaged, or holds more than plain tensors. "
            "Save it with torch.save(model.state_dict(), path)."
        )
    return {name: x.detach().float().numpy() for name, x in content.items()}
