"""Results as a Markdown table."""

import os
import platform
from importlib import metadata

from benchmarks.harness import PLATFORM

_PACKAGES = ("jax", "flax", "optax", "torch", "rlax", "gymnax", "pykeen", "numba", "mushroom-rl")


def machine() -> str:
    installed = {
        dist.name.lower().replace("_", "-"): dist.version for dist in metadata.distributions()
    }
    versions = ", ".join(f"{name} {installed[name]}" for name in _PACKAGES if name in installed)
    cores = f"{os.cpu_count()} {platform.machine()} cores"
    device = os.environ.get(PLATFORM, "cpu").upper()
    return f"Run on the {device}, with {cores}, Python {platform.python_version()}, {versions}"


def table(record: dict) -> str:
    lines = [
        "| Work | Ours | Peer | Ratio | Target | Floor | Compile, s | Peak MB | Also timed |",
        "|---|---|---|---|---|---|---|---|---|",
        *map(_line, record["rows"].values()),
    ]
    return "\n".join([*lines, "", f"{record['machine']}.", ""])


def _line(row: dict) -> str:
    entries = sorted(row["contenders"], key=lambda entry: entry["seconds_per_unit"])
    ours, peer = (
        next((e for e in entries if e["role"] == role), None) for role in ("ours", "peer")
    )
    others = [_describe(entry) for entry in entries if entry["role"] == "context"]
    others += sorted({f"{package} is not installed" for package in row["missing"].values()})
    floors = [_describe(entry) for entry in entries if entry["role"] == "floor"]
    pair = [ours, peer] if peer else [ours]
    cells = [
        row["title"],
        _duration(ours),
        _describe(peer) if peer else "",
        f"**{peer['seconds_per_unit'] / ours['seconds_per_unit']:.2f}×**" if peer else "",
        f"{row['target']:g}×" if row["target"] else "",
        "; ".join(floors) or row["floor"],
        " / ".join(f"{entry['compile_seconds']:.1f}" for entry in pair),
        " / ".join(f"{entry['peak_megabytes']:.0f}" for entry in pair),
        "; ".join(others),
    ]
    return f"| {' | '.join(cells)} |"


def _describe(entry: dict) -> str:
    return f"{entry['label']}: {_duration(entry)}"


def _duration(entry: dict) -> str:
    seconds = entry["seconds_per_unit"]
    scale, unit = next(
        u for u in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")) if seconds >= u[0]
    )
    return f"{seconds / scale:.3g} {unit}"
