"""The Graph Transformer in PyTorch on `index_add_`, under the authors' parameter names."""

import numpy as np
import torch
from torch import nn

from benchmarks import inputs


class Layer(nn.Module):
    def __init__(self, width, heads, edges):
        super().__init__()
        self.heads, self.tags = heads, ("_h", "_e") if edges else ("",)
        names = ["Q", "K", "V"] + ["proj_e"] * edges
        self.attention = nn.ModuleDict(
            {name: nn.Linear(width, width, bias=False) for name in names}
        )
        for tag in self.tags:
            self.add_module(f"O{tag}", nn.Linear(width, width))
            self.add_module(f"FFN{tag}_layer1", nn.Linear(width, 2 * width))
            self.add_module(f"FFN{tag}_layer2", nn.Linear(2 * width, width))
            for i in (1, 2):
                self.add_module(f"batch_norm{i}{tag}", nn.BatchNorm1d(width))

    def stream(self, tag, x, update):
        x = getattr(self, f"batch_norm1{tag}")(x + getattr(self, f"O{tag}")(update.flatten(1)))
        hidden = getattr(self, f"FFN{tag}_layer1")(x).relu_()
        return getattr(self, f"batch_norm2{tag}")(x + getattr(self, f"FFN{tag}_layer2")(hidden))

    def forward(self, h, e, senders, receivers):
        q, k, v = (self.attention[name](h).unflatten(1, (self.heads, -1)) for name in "QKV")
        scores = k.index_select(0, senders) * (q * q.shape[2] ** -0.5).index_select(0, receivers)
        if e is not None:
            scores = scores * self.attention["proj_e"](e).view_as(scores)
        weights = scores.sum(2, keepdim=True).clamp(-5, 5).exp()
        total = torch.zeros_like(v).index_add_(0, receivers, weights * v.index_select(0, senders))
        norm = h.new_zeros(len(h), self.heads, 1).index_add_(0, receivers, weights)
        h = self.stream(self.tags[0], h, total / (norm if e is None else norm + 1e-6))
        return h, None if e is None else self.stream("_e", e, scores)


class GraphTransformer(nn.Module):
    def __init__(self, weights, heads):
        super().__init__()
        self.embedding_h = nn.Embedding(*weights["embedding_h.weight"].shape)
        self.edges, width = "embedding_e.weight" in weights, self.embedding_h.embedding_dim
        if self.edges:
            self.embedding_e = nn.Embedding(*weights["embedding_e.weight"].shape)
        self.embedding_lap_pos_enc = nn.Linear(*weights["embedding_lap_pos_enc.weight"].shape[::-1])
        depth = sum(name.endswith("Q.weight") for name in weights)
        self.layers = nn.ModuleList(Layer(width, heads, self.edges) for _ in range(depth))
        head = (
            nn.Linear(*weights[f"MLP_layer.FC_layers.{i}.weight"].shape[::-1]) for i in range(3)
        )
        self.MLP_layer = nn.ModuleDict({"FC_layers": nn.ModuleList(head)})
        self.load_state_dict({name: torch.tensor(x) for name, x in weights.items()})

    def forward(self, node_type, pos_enc, senders, receivers, n_node, edge_type=None):
        h = self.embedding_h(node_type) + self.embedding_lap_pos_enc(pos_enc)
        e = self.embedding_e(edge_type) if self.edges else None
        for layer in self.layers:
            h, e = layer(h, e, senders, receivers)
        if self.edges:
            total = h.new_zeros(len(n_node), h.shape[1]).index_add_(
                0, torch.repeat_interleave(n_node), h
            )
            h = total / n_node[:, None]
        first, second, last = self.MLP_layer["FC_layers"]
        return last(second(first(h).relu()).relu())


def collate(graphs):
    def join(get):
        array = np.concatenate([get(g) for g in graphs])
        return torch.as_tensor(array.astype(np.int64) if array.dtype.kind == "i" else array)

    n_node = join(lambda g: g["n_node"])
    offsets = (n_node.cumsum(0) - n_node).repeat_interleave(join(lambda g: g["n_edge"]))
    nodes = join(lambda g: g["nodes"]["features"]), join(lambda g: g["nodes"]["pos_enc"])
    ends = join(lambda g: g["senders"]) + offsets, join(lambda g: g["receivers"]) + offsets
    if graphs[0]["edges"] is None:
        return (*nodes, *ends, n_node), join(lambda g: g["nodes"]["labels"])
    return (*nodes, *ends, n_node, join(lambda g: g["edges"])), join(lambda g: g["globals"])


def epoch(task, steps, compile=False):
    weights, graphs = inputs.elsewhere("ours:graph_task_for_torch", task, steps)
    model = GraphTransformer(weights, heads=8)
    checksum = model.eval()(*collate(graphs[:4])[0]).detach().std(correction=0)
    model.train()
    for layer in model.layers if compile else ():
        layer.compile(dynamic=True)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    loss = nn.functional.l1_loss if model.edges else nn.functional.cross_entropy

    def run():
        for members in np.random.default_rng(0).permutation(len(graphs)).reshape(steps, -1):
            batch, targets = collate([graphs[i] for i in members])
            optimizer.zero_grad()
            loss(model(*batch), targets).backward()
            optimizer.step()

    return run, checksum
