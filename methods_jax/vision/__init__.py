"""ConvMLP (Li, Hassani, Walton & Shi, 2021)."""

from methods_jax.vision._augment import random_flip, random_shift
from methods_jax.vision._model import ConvMLP, convmlp_l, convmlp_m, convmlp_s, convmlp_small_images
from methods_jax.vision._torch import from_torch, to_torch

__all__ = [
    "ConvMLP",
    "convmlp_l",
    "convmlp_m",
    "convmlp_s",
    "convmlp_small_images",
    "from_torch",
    "random_flip",
    "random_shift",
    "to_torch",
]
