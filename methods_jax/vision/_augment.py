"""Random changes to a batch of images, each drawn per image. They run inside a training step."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Key, Shaped

from methods_jax._checks import check_count

Images = Shaped[Array, "batch height width channels"]


def random_flip(key: Key[Array, ""], images: Images) -> Images:
    """Mirror half of the images from left to right."""
    flip = jax.random.bernoulli(key, shape=(len(images), 1, 1, 1))
    return jnp.where(flip, images[:, :, ::-1], images)


def random_shift(key: Key[Array, ""], images: Images, pixels: int) -> Images:
    """Move each image by up to `pixels` along each axis, repeating the border."""
    check_count("pixels", pixels, 0)
    padded = jnp.pad(images, ((0, 0), (pixels, pixels), (pixels, pixels), (0, 0)), mode="edge")
    corners = jax.random.randint(key, (len(images), 3), 0, 2 * pixels + 1).at[:, 2].set(0)
    return jax.vmap(lambda x, corner: jax.lax.dynamic_slice(x, corner, images.shape[1:]))(
        padded, corners
    )
