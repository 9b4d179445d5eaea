"""The PyTorch peers must be the authors' models, or the ratios mean nothing."""

import pytest

from benchmarks import report


def test_the_ratio_is_against_the_fastest_peer():
    def entry(label, role, seconds):
        sizes = {"compile_seconds": 1, "peak_megabytes": 2}
        return {"label": label, "role": role, "seconds_per_unit": seconds, **sizes}

    contenders = [
        ("us", "ours", 2e-3),
        ("a", "peer", 9e-3),
        ("b", "peer", 3e-3),
        ("c", "context", 1e-6),
    ]
    row = {
        "title": "t",
        "target": 2,
        "floor": "1 ms",
        "contenders": [entry(*c) for c in contenders],
        "missing": {},
    }
    table = report.table({"machine": "m", "rows": {"t": row}})
    assert "| t | 2 ms | b: 3 ms | **1.50×** | 2× | 1 ms | 1.0 / 1.0 | 2 / 2 | c: 1 µs |" in table


@pytest.mark.parametrize("case", ["graph_edges", "graph_nodes", "convmlp"])
def test_the_pytorch_peers_match_the_authors_code(reference, case):
    torch = pytest.importorskip("torch")
    from benchmarks.peers import torch_convmlp, torch_graph

    expected = reference(case)
    arrays = {name: torch.tensor(x) for name, x in expected.arrays.items() if "/" not in name}
    for train in (False, True):
        if case == "convmlp":
            weights = torch_convmlp.as_tensors(expected.weights)
            output = torch_convmlp.forward(weights, arrays["images"], train)
        else:
            model = torch_graph.GraphTransformer(expected.weights, heads=4).train(train)
            ends = (arrays[name].long() for name in ("senders", "receivers", "n_node"))
            output = model(arrays["node_type"], arrays["pos_enc"], *ends, arrays.get("edge_type"))
        expected.close("train_output" if train else "eval_output", output.detach().numpy())
