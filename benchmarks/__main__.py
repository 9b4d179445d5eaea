"""Time methods_jax beside its peers: `python -m benchmarks [NAME ...]`."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks import harness, inputs, report
from benchmarks.rows import ROWS

PARITY_TESTS = [f"tests/{name}" for name in ("optim", "rl/test_rules.py", "graph", "vision", "kg")]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"beginnings of: {', '.join(r.name for r in ROWS)}"
    )
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks.json"))
    parser.add_argument("--rounds", type=int, default=5, help="timed calls of each contender")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--tests", action="store_true", help="run the parity tests first")
    args = parser.parse_args()
    # The contenders share any accelerator, and all do their arithmetic in true float32.
    os.environ |= {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "JAX_DEFAULT_MATMUL_PRECISION": "highest",
    }
    os.environ[harness.PLATFORM] = inputs.elsewhere("jax_steps:platform")
    if args.tests and subprocess.run([sys.executable, "-m", "pytest", *PARITY_TESTS]).returncode:
        sys.exit("The parity tests failed, so nothing was timed.")
    for name in args.names:
        if not any(row.name.startswith(name) for row in ROWS):
            parser.error(f"No benchmark begins with {name!r}. See --help.")

    # Rows that are not run now keep their earlier results in the file.
    results = json.loads(args.out.read_text())["rows"] if args.out.exists() else {}
    args.out.parent.mkdir(parents=True, exist_ok=True)
    chosen = [row for row in ROWS if row.name.startswith(tuple(args.names) or "")]
    for row in chosen:
        results[row.name] = harness.measure(row, args.rounds, torch_compile=not args.no_compile)
        ordered = {row.name: results[row.name] for row in ROWS if row.name in results}
        record = {"format_version": 1, "machine": report.machine(), "rows": ordered}
        args.out.write_text(json.dumps(record, indent=1))
        args.out.with_suffix(".md").write_text(report.table(record))
    print(report.table(record | {"rows": {row.name: results[row.name] for row in chosen}}))


if __name__ == "__main__":
    main()
