import numpy as np
import pytest
from flax import nnx

from methods_jax import vision


def test_matches_the_authors_code(reference):
    expected = reference("convmlp")
    model, images = vision.from_torch(expected.weights), expected.arrays["images"]
    expected.check(model, vision.to_torch, lambda model, train: model(images, train=train))


def test_state_dict_round_trip(reference):
    weights = reference("convmlp").weights
    exported = vision.to_torch(vision.from_torch({f"module.{n}": x for n, x in weights.items()}))
    assert exported.keys() == weights.keys()
    for name in weights:
        if "num_batches" not in name:
            np.testing.assert_array_equal(exported[name], weights[name])


@pytest.mark.parametrize(
    ("preset", "count"),
    [(vision.convmlp_s, 9_022_920), (vision.convmlp_m, 17_410_504), (vision.convmlp_l, 42_728_440)],
)
def test_parameter_counts_are_the_papers(count_parameters, preset, count):
    assert count_parameters(lambda: preset(rngs=nnx.Rngs(0))) == count
