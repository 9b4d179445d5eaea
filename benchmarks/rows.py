"""What is timed, and against whom."""

from benchmarks.harness import Contender, Row

GIGAFLOPS = 355  # Of XLA's large float32 matrix products, on the machine in docs/performance.md.
GIGA_MACS = {"s": 2.4, "m": 3.9, "l": 9.9}  # Of one 224² image.


def ours(target: str, **options) -> Contender:
    return Contender("methods_jax", f"ours:{target}", options, role="ours")


def peer(label: str, target: str, role: str = "peer", **options) -> list[Contender]:
    return [
        Contender(label, f"peers.{target}", options, role),
        Contender(f"{label}, tuned malloc", f"peers.{target}", options, role, tuned_malloc=True),
    ]


def pytorch(target: str) -> list[Contender]:
    compiled = {"compile": True}
    return [
        *peer("PyTorch", target),
        Contender("torch.compile, tuned malloc", f"peers.{target}", compiled, tuned_malloc=True),
    ]


def context(label: str, target: str, share: float = 1, **options) -> Contender:
    return Contender(label, target, options, "context", tuned_malloc="peers" in target, share=share)


def mountain_car(name: str, tiles: int, runs: int, steps: int, target: float, trace: str) -> Row:
    contenders = [ours("mountain_car"), *peer("rlax", "rlax_sarsa:mountain_car")]
    if trace == "accumulating":
        contenders.append(context("numba", "peers.numba_sarsa:mountain_car"))
    if trace == "accumulating" and runs == 1:
        slow = context("MushroomRL", "peers.mushroom_sarsa:mountain_car", 0.05, steps=steps // 20)
        contenders.append(slow)
    title = (
        f"Sarsa(λ) step, {trace.replace('_', ' ')}, {24 * (tiles + 1) ** 2:,} weights, {runs} run"
    )
    options = {"tiles": tiles, "runs": runs, "steps": steps, "trace": trace}
    # Runs differ in their random draws, so their weights agree only on average.
    return Row(
        f"sarsa-{name}-{trace}",
        title + "s" * (runs > 1),
        target,
        runs * steps,
        options,
        contenders,
        0.2,
    )


def graph(name: str, title: str, target: float, steps: int) -> Row:
    contenders = [ours("graph_epoch"), *pytorch("torch_graph:epoch")]
    options = {"task": name, "steps": steps}
    return Row(
        f"graph-{name}",
        f"Graph Transformer train step, {title}",
        target,
        steps,
        options,
        contenders,
    )


def convmlp(
    mode: str,
    batch: int,
    side: int,
    target: float | None,
    repeats: int = 1,
    preset: str = "s",
    dtype: str = "float32",
) -> Row:
    contenders = [ours("convmlp"), *pytorch("torch_convmlp:convmlp")]
    if preset == "s" and dtype == "float32":
        share = 1 / repeats
        contenders.append(
            context("stock Flax layers", "peers.flax_convmlp:convmlp", share, repeats=1)
        )
    options = {"train": mode == "train", "batch": batch, "side": side, "repeats": repeats}
    options |= {"preset": preset, "dtype": dtype}
    work = f"{'train step' if mode == 'train' else mode}, {batch} × {side}²"
    title = f"ConvMLP-{preset.upper()} {work}" + ", bfloat16" * (dtype == "bfloat16")
    name, tolerance = f"convmlp-{mode}-{preset}-{dtype}-{batch}x{side}", 1e-3
    if dtype == "bfloat16":  # Its eight bits are rounded at other places under autocast.
        tolerance, floor = 0.05, ""
    else:
        multiply_adds = GIGA_MACS[preset] * batch * (side / 224) ** 2
        floor = f"{2e3 * multiply_adds * (3 if mode == 'train' else 1) / GIGAFLOPS:.0f} ms"
    return Row(name, title, target, repeats, options, contenders, tolerance, floor)


def embedding(model: str) -> Row:
    name, label = model.lower(), "PyKEEN's ConvE" if model == "InteractE" else "PyKEEN"
    steps = 1 if name in ("transe", "rotate") else 8  # There it builds every difference vector.
    theirs = Contender(
        f"{label}, tuned malloc",
        "peers.pykeen_models:trainer",
        {"steps": steps},
        tuned_malloc=True,
        share=steps / 16,
    )
    options, target = {"steps": 16, "model": name}, 10 if name == "complex" else None
    title = f"{model} training query, against PyKEEN's trainer"
    return Row(
        f"kg-pykeen-{name}", title, target, 16 * 512, options, [ours("embedding_steps"), theirs]
    )


def adamw(name: str, title: str, steps: int) -> list[Row]:
    options, optax = {"tree": name, "steps": steps}, peer("optax", "optax_adamw:adamw")
    fused = Contender("PyTorch fused", "peers.torch_adamw:adamw", {}, "floor", tuned_malloc=True)
    rows = [
        Row(
            f"adamw-{name}",
            f"AdamW step, {title}",
            1,
            steps,
            options,
            [ours("adamw"), *optax, fused],
        )
    ]
    for moments in ("bfloat16", "int8") if name == "large" else ():
        contenders = [ours("adamw", moments=moments), *optax]
        rows.append(
            Row(
                f"adamw-{name}-{moments}",
                f"AdamW step, {title}, {moments} moments",
                0.5,
                steps,
                options,
                contenders,
                0.05,
            )
        )
    return rows


def pipeline(job: str, title: str, sizes: list[int], other: str, role: str = "floor") -> list[Row]:
    contenders = [
        Contender(label, "pipelines:contender", {"job": job, "index": i}, role)
        for i, (label, role) in enumerate([("methods_jax", "ours"), (other, role)])
    ]
    return [
        Row(
            f"pipeline-{job}-{size}", title.format(f"{size:,}"), None, 1, {"size": size}, contenders
        )
        for size in sizes
    ]


ROWS = [
    *(
        mountain_car(*case, trace)
        for case in [
            ("small", 8, 64, 10_000, 3),
            ("large", 32, 64, 10_000, 10),
            ("single", 8, 1, 50_000, 3),
        ]
        for trace in ("accumulating", "replacing", "true_online")
    ),
    Row(
        "sarsa-frozen-lake",
        "Expected Sarsa step, FrozenLake, 1,024 runs",
        2,
        1024 * 2000,
        {"runs": 1024, "steps": 2000},
        [ours("frozen_lake"), *peer("rlax", "rlax_sarsa:frozen_lake")],
        0.02,
    ),
    graph("molecules", "128 molecules", 1.5, 18),
    graph("cluster", "32 CLUSTER graphs", 2, 6),
    convmlp("inference", 16, 224, 1.2),
    convmlp("inference", 1, 224, 1.2, 10),
    convmlp("inference", 16, 224, None, dtype="bfloat16"),
    convmlp("inference", 4, 160, None, preset="m"),
    convmlp("inference", 4, 160, None, preset="l"),
    convmlp("train", 16, 224, 1, 10),
    convmlp("train", 128, 32, 1, 10),
    Row(
        "kg-complex",
        "ComplEx training query, rank 128, 2,034 entities",
        1.5,
        32 * 512,
        {"steps": 32},
        [
            ours("embedding_steps"),
            *pytorch("torch_complex:steps"),
            context("PyKEEN's model in a bare loop", "peers.pykeen_models:steps", 1 / 8, steps=4),
        ],
    ),
    *map(embedding, ("ComplEx", "TransE", "DistMult", "RotatE", "RESCAL", "TuckER", "InteractE")),
    Row(
        "kg-ranking",
        "Filtered ranking query, ComplEx, 2,034 entities",
        5,
        2 * 1828,
        {"count": 1828, "known": 34_715},
        [ours("ranking"), *peer("PyKEEN", "pykeen_models:ranking")],
        1e-5,
    ),
    *adamw("large", "52 M parameters", 5),
    *adamw("small", "600 small arrays", 20),
    *pipeline("importing", "Importing `optim`", [1], "optax", "peer"),
    *pipeline("help_text", "`methods-jax --help`", [1], "importing tyro"),
    *pipeline("triples", "Reading {} triples", [1000, 3_000_000], "pandas, unchecked"),
    *pipeline("table", "Reading a table of {} molecules", [1000, 100_000], "pandas, unchecked"),
    *pipeline("documents", "Reading {} documents", [200, 20_000], "pandas, unchecked"),
    *pipeline("featurisation", "Features of {} SMILES", [10, 1000], "RDKit's parsing"),
    *pipeline("laplacian", "Laplacian encoding, {} nodes", [30, 10_000], "networkx", "peer"),
    *pipeline("batching", "Batching {} molecules", [200, 10_000], "jraph", "peer"),
    *pipeline("decoding", "Decoding 128 JPEGs to {}²", [64, 224], "Pillow", "peer"),
    *pipeline("augmentation", "The paper's augmentation, 32 × {}²", [32, 224], "Pillow", "peer"),
    *pipeline("molecule_prediction", "Predicting {} new SMILES", [1, 2000], "the network"),
    *pipeline("image_prediction", "Predicting {} × 32² images", [1, 512], "the network"),
    *pipeline("inside_nnx_jit", "ConvMLP under `nnx.jit`, {} × 32²", [1, 128], "`jax.jit`"),
    *pipeline("saving", "Saving and loading ConvMLP-S", [1], "safetensors"),
    *pipeline("sweep", "`rl.sweep`, {} runs of 5,000 steps", [8, 2048], "`vmap` of `run_steps`"),
    *pipeline("clearing", "1,000 steps × {} runs, clearing traces", [1, 64], "`env.step`"),
    *pipeline("fourier", "1,000 steps × {} runs, Fourier basis", [1, 64], "`env.step`"),
    *pipeline("network", "1,000 steps × {} runs, stream Sarsa(λ)", [1, 8], "`env.step`"),
]
