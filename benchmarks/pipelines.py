"""What surrounds the training steps: readers, features, batches, predictions and files.

Each job takes a `size`, and returns the contenders that do it, by label. Ours comes first.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import jraph
import numpy as np
import pandas as pd
import safetensors.numpy
from flax import nnx

import methods_jax as mj

RNG = np.random.default_rng(0)
SCRATCH = tempfile.TemporaryDirectory()
FOLDER = Path(SCRATCH.name)


def contender(job: str, size: int, index: int):
    work = globals()[job](size)[index]
    return lambda: jax.block_until_ready(work()), None


def _python(*args):
    return lambda: subprocess.run([sys.executable, *args], check=True, capture_output=True)


def importing(_):
    return _python("-c", "import methods_jax.optim"), _python("-c", "import optax")


def help_text(_):
    return _python("-m", "methods_jax", "--help"), _python("-c", "import tyro")


def _smiles(count):
    parts = ["C", "CC(=O)N", "c1ccc(cc1)", "OC", "C(F)(F)", "N(C)", "C1CCN(CC1)", "[C@H](O)"]
    return ["C" + "".join(RNG.choice(parts, 6)) + "C" for _ in range(count)]


def triples(size):
    path = FOLDER / "triples.tsv"
    np.savetxt(path, RNG.integers(10**5, size=(size, 3)), "e%d", "\t")
    options = {"sep": "\t", "header": None, "dtype": object, "na_filter": False}
    return lambda: mj.data.read_triples(path), lambda: pd.read_csv(path, **options)


def table(size):
    path, smiles = FOLDER / "table.csv", np.resize(_smiles(100), size)
    pd.DataFrame({"smiles": smiles, "y": RNG.normal(size=size)}).to_csv(path)
    return lambda: mj.data.read_molecules(path, "y"), lambda: pd.read_csv(path)


def documents(size):
    path = FOLDER / "documents.jsonl"
    path.write_text("\n".join(map(json.dumps, mj.data.correspondence(size).to_dict("records"))))
    return lambda: mj.data.read_documents(path), lambda: pd.read_json(path, lines=True)


def featurisation(size):
    from rdkit import Chem

    smiles = _smiles(size)

    def rdkit():
        return [Chem.MolFromSmiles(Chem.CanonSmiles(text)) for text in smiles]

    return lambda: mj.data.parse_molecules(smiles), rdkit


def laplacian(size):
    import networkx as nx
    import scipy.sparse.linalg

    source = nx.random_regular_graph(4, size, seed=0)
    g = mj.graph.from_networkx(source)

    def networkx():
        matrix = nx.normalized_laplacian_matrix(source)
        if size < 1000:
            return np.linalg.eigh(matrix.toarray())
        return scipy.sparse.linalg.eigsh(matrix, 9, which="SA", tol=1e-7)

    return lambda: mj.graph.add_laplacian_encoding(g, 8), networkx


def batching(size):
    graphs = [molecule.graph for molecule in mj.data.parse_molecules(_smiles(100))] * (size // 100)

    def with_jraph():
        return list(jraph.dynamically_batch(iter(graphs), 3200, 6800, 129))

    return lambda: list(mj.graph.batches(graphs, 128)), with_jraph


def _photos(count, side):
    from PIL import Image

    coarse = RNG.integers(256, size=(count, 24, 32, 3), dtype=np.uint8)
    return [Image.fromarray(x).resize((side * 4 // 3, side), Image.BICUBIC) for x in coarse]


def decoding(side):
    from PIL import Image, ImageOps

    paths = [FOLDER / f"{i}.jpg" for i in range(128)]
    for path, photo in zip(paths, _photos(128, 375), strict=True):
        photo.save(path)

    def pillow():
        return [np.asarray(ImageOps.fit(Image.open(path), (side, side))) for path in paths]

    return lambda: list(mj.data.ImageFiles(paths, (side, side)).stream(range(128))), pillow


def augmentation(side):
    """The peer does less: a crop, a flip, one warp or colour change, and normalisation."""
    from PIL import Image, ImageEnhance, ImageOps

    photos = [photo.crop((0, 0, side, side)) for photo in _photos(32, side)]
    inputs = jax.random.key(0), np.stack(photos), np.eye(32, dtype=np.float32)
    ours = jax.jit(mj.vision.Augmentation.paper())

    def change(i, photo):
        x = ImageOps.mirror(photo.resize(photo.size, Image.BICUBIC, (1, 1, side * 0.7, side * 0.8)))
        x = x.rotate(20, Image.BILINEAR) if i % 2 else ImageEnhance.Color(x).enhance(1.5)
        return (np.float32(x) / 255 - np.float32([0.485, 0.456, 0.406])) / np.float32(0.22)

    return lambda: ours(*inputs), lambda: np.stack([change(*x) for x in enumerate(photos)])


def _bare(model, inputs):
    graphdef, state = nnx.split(model)
    apply, state = jax.jit(lambda state, x: nnx.merge(graphdef, state)(x)), nnx.as_pure(state)
    return lambda: [apply(state, x) for x in inputs]


def _molecule_model():
    train = pd.DataFrame({"smiles": _smiles(64), "y": RNG.normal(size=64)})
    return mj.tasks.fit_molecules(train, targets="y", epochs=1, progress=False)


def molecule_prediction(size):
    """New molecules on every call, as a service would get them."""
    model, smiles = _molecule_model(), _smiles(size)
    graphs = model.features.encode(mj.data.parse_molecules(smiles))
    pool = iter([_smiles(size) for _ in range(20)])
    return lambda: model.predict(next(pool)), _bare(
        model.networks[0], list(mj.graph.batches(graphs, 128))
    )


def _image_network():
    network = mj.vision.convmlp_small_images(10, rngs=nnx.Rngs(0))
    network.eval()
    return network


def image_prediction(size):
    model = mj.tasks.ImageModel(_image_network(), list("0123456789"), (32, 32))
    pixels = RNG.integers(256, size=(size, 32, 32, 3), dtype=np.uint8)
    batches = np.split(np.float32(pixels), max(size // 128, 1))
    return lambda: model.predict(pixels), _bare(model.network, batches)


def inside_nnx_jit(size):
    model, x = _image_network(), np.zeros((size, 32, 32, 3), np.float32)
    apply = nnx.jit(lambda model, x: model(x))
    return lambda: apply(model, x), _bare(model, [x])


def saving(_):
    model = mj.vision.convmlp_s(rngs=nnx.Rngs(0))
    arrays, path = mj.vision.to_torch(model), FOLDER / "weights"

    def ours():
        mj.tasks.save(model, path)
        loaded = mj.tasks.load(path)
        shutil.rmtree(path)
        return loaded

    def bare():
        safetensors.numpy.save_file(arrays, path)
        return jax.device_put(safetensors.numpy.load_file(path))

    return ours, bare


def _agent(name, values, **options):
    env, params = mj.rl.make(name)
    return mj.rl.sarsa_lambda(values.for_env(env, params), **options), env, params


def _runs(setting, runs, steps):
    run = jax.jit(jax.vmap(lambda key: mj.rl.run_steps(*setting, key, steps).returns))
    return lambda: run(jax.random.split(jax.random.key(0), runs))


def sweep(size):
    setting, options = _agent("CliffWalking", mj.rl.Tabular), {"num_seeds": size, "progress": False}
    return (
        lambda: mj.rl.sweep(*setting, jax.random.key(0), num_steps=5000, **options),
        _runs(setting, size, 5000),
    )


def _beside_the_environment(setting, runs):
    _, env, params = setting

    def walk(key):
        def step(state, key):
            return env.step(key, state, jax.random.randint(key, (), 0, 2), params)[1], None

        return jax.lax.scan(step, env.reset(key, params)[1], jax.random.split(key, 1000))[0]

    walks = jax.jit(jax.vmap(walk))
    return _runs(setting, runs, 1000), lambda: walks(jax.random.split(jax.random.key(0), runs))


def clearing(size):
    return _beside_the_environment(
        _agent("MountainCar-v0", mj.rl.TileCoding, trace="clearing"), size
    )


def fourier(size):
    return _beside_the_environment(_agent("MountainCar-v0", mj.rl.Fourier), size)


def network(size):
    return _beside_the_environment(_agent("CartPole-v1", mj.rl.Network), size)
