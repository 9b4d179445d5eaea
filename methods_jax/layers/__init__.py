"""What two models share."""

from methods_jax.layers._basics import (
    ModalModule,
    dropout,
    dropout_stream,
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
    "StateDict",
    "TorchEntry",
    "TorchReader",
    "dropout",
    "dropout_stream",
    "initializer",
    "take_rows",
    "torch_entries",
    "torch_linear",
]
