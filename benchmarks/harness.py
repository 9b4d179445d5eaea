"""Times contenders in turn, each in a process of its own so that memory and threads are its own."""

import contextlib
import dataclasses
import math
import multiprocessing
import os
import pkgutil
import resource
import statistics
import sys
import time
from unittest import mock

# Keeps freed memory in the process, which spares page faults. Peers get the better of both ways.
TUNED_MALLOC = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**34),
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_TOP_PAD_": str(2**28),
}
PLATFORM = "BENCHMARK_PLATFORM"  # The environment variable that tells workers what JAX runs on.


@dataclasses.dataclass(frozen=True)
class Contender:
    """`target(**options)` returns a function that does the work once, and a checksum or None.

    The checksum is a number that all contenders should agree on, or a function that gives it.
    """

    label: str
    target: str
    options: dict = dataclasses.field(default_factory=dict)
    role: str = "peer"  # Or "ours"; or "floor" or "context", which do not set the ratio.
    tuned_malloc: bool = False
    share: float = 1  # Of the row's work that one call does, for a contender too slow to do it all.


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    title: str
    target: float | None  # The ratio aimed at.
    units: int  # Steps, images or queries in one call.
    options: dict
    contenders: list[Contender]
    tolerance: float = 1e-3
    floor: str = ""  # Stated, where no contender measures one.


def measure(row: Row, rounds: int, *, torch_compile: bool) -> dict:
    contenders = [c for c in row.contenders if torch_compile or not c.options.get("compile")]
    entries, pipes, missing = [], [], {}
    with contextlib.ExitStack() as stack:
        for contender in contenders:
            print(f"{row.name}: {contender.label}", file=sys.stderr)
            pipe = stack.enter_context(_worker(contender, row.options))
            reply = pipe.recv()
            if "missing" in reply:
                missing[contender.label] = reply["missing"]
                continue
            entries.append(dataclasses.asdict(contender) | reply | {"times": []})
            pipes.append(pipe)
        _check_agreement(row, entries)
        for _ in range(rounds):
            for entry, pipe in zip(entries, pipes, strict=True):
                time.sleep(0.1)  # The last contender's threads stop spinning.
                pipe.send("run")
                seconds, entry["peak_megabytes"] = pipe.recv()
                entry["times"].append(seconds)
    for entry in entries:
        median = statistics.median(entry["times"])
        entry["seconds_per_unit"] = median / (row.units * entry["share"])
        entry["compile_seconds"] = max(entry.pop("first_call") - median, 0)
    stated = {"title": row.title, "target": row.target, "floor": row.floor}
    return stated | {"contenders": entries, "missing": missing}


def _check_agreement(row: Row, entries: list[dict]) -> None:
    checked = [entry for entry in entries if entry["checksum"] is not None]
    for entry in checked[1:]:
        if not math.isclose(entry["checksum"], checked[0]["checksum"], rel_tol=row.tolerance):
            sums = {entry["label"]: entry["checksum"] for entry in checked}
            raise RuntimeError(f"{row.name}: the contenders do different work: {sums}")


@contextlib.contextmanager
def _worker(contender: Contender, options: dict):
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(
        target=_serve, args=(theirs, contender.target, options | contender.options)
    )
    with mock.patch.dict(os.environ, TUNED_MALLOC if contender.tuned_malloc else {}):
        process.start()
    theirs.close()
    try:
        yield ours
    finally:
        process.terminate()
        process.join()


def _share_the_device():
    """Put a PyTorch peer on JAX's kind of device, and return a function that waits for it."""
    torch, platform = sys.modules.get("torch"), os.environ.get(PLATFORM, "cpu")
    if torch is None or platform == "cpu":
        return lambda: None
    if platform != "gpu" or not torch.cuda.is_available():
        raise ModuleNotFoundError(name=f"PyTorch for {platform}")
    torch.set_default_device("cuda")
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    return torch.cuda.synchronize


def _serve(pipe, target: str, options: dict) -> None:
    def timed() -> float:
        start = time.perf_counter()
        run()
        wait()
        return time.perf_counter() - start

    try:
        build = pkgutil.resolve_name(f"benchmarks.{target}")
        wait = _share_the_device()
        run, checksum = build(**options)
    except ModuleNotFoundError as error:
        pipe.send({"missing": error.name})
        return
    first_call = timed()
    checksum = checksum() if callable(checksum) else checksum
    timed()
    pipe.send({"first_call": first_call, "checksum": checksum and float(checksum)})
    per_megabyte = 2**20 if sys.platform == "darwin" else 2**10
    while pipe.recv():
        pipe.send((timed(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / per_megabyte))
