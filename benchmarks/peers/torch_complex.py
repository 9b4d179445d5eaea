"""ComplEx-N3 as a plain PyTorch loop."""

import torch

from benchmarks import inputs


def loss(entities, relations, batch):
    s, r, o = entities[batch[:, 0]], relations[batch[:, 1]], entities[batch[:, 2]]
    (a, b), (c, d) = s.chunk(2, 1), r.chunk(2, 1)
    scores = torch.cat([a * c - b * d, a * d + b * c], 1) @ entities.T
    real, imaginary = torch.cat([s, r, o]).chunk(2, 1)
    square = real**2 + imaginary**2
    n3 = (square * square.sqrt()).sum() / len(batch)
    return torch.nn.functional.cross_entropy(scores, batch[:, 2]) + 0.02 * n3


def steps(steps, compile=False):
    tables = [torch.tensor(x, requires_grad=True) for x in inputs.complex_tables()]
    optimizer = torch.optim.Adagrad(tables, 0.1, fused=True)
    batches = torch.as_tensor(inputs.triples(steps, 512))
    objective = torch.compile(loss) if compile else loss

    def run():
        for batch in batches:
            optimizer.zero_grad()
            objective(*tables, batch).backward()
            optimizer.step()

    return run, loss(*tables, batches[0]).detach()
