"""What two models share."""

from methods_jax.layers._basics import (
    ModalModule,
    Network,
    dropout,
    dropout_stream,
    freeze_config,
    initializer,
    take_rows,
    torch_linear,
)
from methods_jax.layers._norms import BatchNorm, LayerNorm
from methods_jax.layers._state_dict import StateDict, TorchEntry, TorchReader, torch_entries

__all__ = [
    "BatchNorm",
    "LayerNorm",
    "ModalModule",
    "Network",
    "StateDict",
    "TorchEntry",
    "TorchReader",
    "dropout",
    "dropout_stream",
    "freeze_config",
    "initializer",
    "take_rows",
    "torch_entries",
    "torch_linear",
]
