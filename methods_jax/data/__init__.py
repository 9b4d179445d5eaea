from methods_jax.data._block_models import cluster, pattern
