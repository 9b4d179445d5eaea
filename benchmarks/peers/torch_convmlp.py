"""ConvMLP in PyTorch, channels last, on a state dict under the authors' names."""

import torch
from torch.nn import functional as F

from benchmarks import inputs


def as_tensors(weights):
    def convert(name, array):
        x = torch.tensor(array)
        x = x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x
        return x.requires_grad_(name.endswith(("weight", "bias")))

    return {name: convert(name, array) for name, array in weights.items()}


def forward(w, images, train, drop_path=0.0):
    def members(prefix):
        indices = {
            name.removeprefix(prefix).split(".")[1] for name in w if name.startswith(f"{prefix}.")
        }
        return [f"{prefix}.{i}" for i in range(len(indices))]

    def conv(name, x, stride=1, groups=1):
        kernel = w[f"{name}.weight"]
        return F.conv2d(x, kernel, w.get(f"{name}.bias"), stride, kernel.shape[-1] // 2, 1, groups)

    def units(prefix, x, stride=1):
        for i in (0, 3, 6):
            norm = (
                w[f"{prefix}.{i + 1}.{k}"]
                for k in ("running_mean", "running_var", "weight", "bias")
            )
            x = F.batch_norm(
                conv(f"{prefix}.{i}", x, stride if i == 0 else 1), *norm, train
            ).relu_()
        return x

    def linear(name, x):
        return F.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])

    def layer_norm(name, x):
        return F.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"])

    def mlp(block, i, x, rate):
        hidden = F.gelu(linear(f"{block}.channel_mlp{i}.fc1", layer_norm(f"{block}.norm{i}", x)))
        y = linear(f"{block}.channel_mlp{i}.fc2", hidden)
        return x + (y * F.dropout(y.new_ones(len(y), 1, 1, 1), rate) if train and rate else y)

    x = F.max_pool2d(units("tokenizer.block", images.permute(0, 3, 1, 2), 2), 3, 2, 1)
    for block in members("conv_stages.conv_blocks"):
        x = x + units(block, x)
    downsample = "conv_stages.downsample"
    for stage in members("stages"):
        x, blocks = conv(downsample, x, 2).permute(0, 2, 3, 1), members(f"{stage}.blocks")
        for i, block in enumerate(blocks):
            rate = drop_path * i / max(len(blocks) - 1, 1)
            x = layer_norm(f"{block}.connect_norm", mlp(block, 1, x, rate)).permute(0, 3, 1, 2)
            x = mlp(block, 2, conv(f"{block}.connect", x, 1, x.shape[1]).permute(0, 2, 3, 1), rate)
        x, downsample = x.permute(0, 3, 1, 2), f"{stage}.downsample_mlp.downsample"
    return linear("head", layer_norm("norm", x.permute(0, 2, 3, 1)).mean((1, 2)))


def convmlp(train, batch, side, repeats, preset, dtype, compile=False):
    w = as_tensors(inputs.elsewhere("ours:convmlp_weights", preset))
    images, labels = map(torch.as_tensor, inputs.images(batch, side))
    with torch.no_grad():
        checksum = forward(w, images, False)[:, :10].std(correction=0)
    apply = torch.compile(forward) if compile else forward
    optimizer = torch.optim.AdamW([x for x in w.values() if x.requires_grad], 1e-4, fused=True)

    def run():
        for _ in range(repeats):
            with torch.set_grad_enabled(train), torch.autocast("cpu", enabled=dtype == "bfloat16"):
                logits = apply(w, images, train, 0.1)
            if train:
                optimizer.zero_grad()
                F.cross_entropy(logits, labels).backward()
                optimizer.step()

    return run, checksum
