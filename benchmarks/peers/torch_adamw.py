import torch

from benchmarks import inputs


def adamw(tree, steps):
    params, grads = ([*map(torch.tensor, arrays)] for arrays in inputs.parameter_tree(tree))
    for param, grad in zip(params, grads, strict=True):
        param.grad = grad
    optimizer = torch.optim.AdamW(params, 1e-3, weight_decay=1e-4, fused=True)
    return lambda: [optimizer.step() for _ in range(steps)], lambda: (params[0] * grads[0]).mean()
