"""Reproduce the results in docs/: `python -m benchmarks.results NAME ... --data FOLDER`."""

import argparse
import importlib
import inspect
import json
import time
from pathlib import Path

MODULES = {
    "cliff-walking": "sarsa",
    "mountain-car": "sarsa",
    "stream-cartpole": "sarsa",
    "stream-breakout": "sarsa",
    **dict.fromkeys(["zinc", "zinc-best", "ablation", "pattern", "cluster"], "graphs"),
    **dict.fromkeys(["nci1", "cora", "million-edges"], "graphs"),
    "umls": "knowledge",
    "webnlg": "knowledge",
    "enron": "knowledge",
    "extraction": "knowledge",
    "large-graph": "knowledge",
    "decay-map": "optimizers",
    "precision": "optimizers",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.results", description=__doc__)
    parser.add_argument("names", nargs="+", choices=MODULES)
    parser.add_argument("--data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--out", type=Path, default=Path("runs"), help="for JSON and figures")
    parser.add_argument("--epochs", type=int, help="in place of the recorded number")
    args = parser.parse_args()
    for name in args.names:
        run(name, args, parser)


def run(name: str, args: argparse.Namespace, parser: argparse.ArgumentParser) -> None:
    module = importlib.import_module(f"benchmarks.results.{MODULES[name]}")
    experiment = getattr(module, name.replace("-", "_"))
    wanted = inspect.signature(experiment).parameters
    if "data" in wanted and not (args.data and args.data.is_dir()):
        parser.error(f"--data is {args.data}. Pass the folder described in docs/data.md.")
    args.out.mkdir(parents=True, exist_ok=True)
    start = time.perf_counter()
    result = experiment(**{k: v for k, v in vars(args).items() if k in wanted and v is not None})
    text = json.dumps(result | {"seconds": time.perf_counter() - start}, indent=1, default=float)
    (args.out / f"{name}.json").write_text(text)
    print(text)


if __name__ == "__main__":
    main()
