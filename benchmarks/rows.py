"""What is timed, and against whom."""

from benchmarks.harness import Contender, Row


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


def convmlp(mode: str, batch: int, side: int, target: float, repeats: int = 1) -> Row:
    contenders = [ours("convmlp"), *pytorch("torch_convmlp:convmlp")]
    options = {"train": mode == "train", "batch": batch, "side": side, "repeats": repeats}
    title = f"ConvMLP-S {'train step' if mode == 'train' else mode}, {batch} × {side}²"
    return Row(f"convmlp-{mode}-{batch}x{side}", title, target, repeats, options, contenders)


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
    fused = context("PyTorch fused", "peers.torch_adamw:adamw")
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
    convmlp("train", 16, 224, 1, 4),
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
]
