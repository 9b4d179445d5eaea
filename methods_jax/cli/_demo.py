"""`methods-jax demo`."""

from pathlib import Path

import methods_jax as mj


def demo(out: Path = Path("runs/demo")) -> None:
    """Train all six methods on built-in data, beside trivial baselines.

    Args:
        out: The folder for demo.png.
    """
    for r in mj.tasks.demo(out):
        score = f"{r.metric} {r.value:.4g} ({r.baseline_name}: {r.baseline:.4g})"
        print(f"{r.method:<18} {r.data:<25} {score}", flush=True)
    print(f"Figure: {out / 'demo.png'}")
