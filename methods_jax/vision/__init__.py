"""ConvMLP (Li, Hassani, Walton & Shi, 2021)."""

from methods_jax.vision._adapting import fold_batch_norm, freeze, replace_head
from methods_jax.vision._augment import (
    Augmentation,
    cutmix,
    mixup,
    normalize,
    random_erase,
    random_flip,
    random_resized_crop,
    random_shift,
)
from methods_jax.vision._model import ConvMLP, convmlp_l, convmlp_m, convmlp_s, convmlp_small_images
from methods_jax.vision._rand_augment import rand_augment
from methods_jax.vision._torch import from_torch, to_torch

__all__ = [
    "Augmentation",
    "ConvMLP",
    "convmlp_l",
    "convmlp_m",
    "convmlp_s",
    "convmlp_small_images",
    "cutmix",
    "fold_batch_norm",
    "freeze",
    "from_torch",
    "mixup",
    "normalize",
    "rand_augment",
    "random_erase",
    "random_flip",
    "random_resized_crop",
    "random_shift",
    "replace_head",
    "to_torch",
]
