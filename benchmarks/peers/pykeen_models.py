"""PyKEEN, scoring all entities."""

import itertools

import torch
from pykeen import models
from pykeen.evaluation import RankBasedEvaluator
from pykeen.training import LCWATrainingLoop
from pykeen.triples import CoreTriplesFactory

from benchmarks import inputs


def _complex_model():
    facts = CoreTriplesFactory.create(
        torch.as_tensor(inputs.triples(1)), inputs.ENTITIES, 2 * inputs.RELATIONS
    )
    model = models.ComplEx(
        triples_factory=facts, embedding_dim=128, regularizer=None, random_seed=0
    )
    tables = model.entity_representations[0], model.relation_representations[0]
    for table, values in zip(tables, inputs.complex_tables(), strict=True):
        interleaved = torch.tensor(values).view(-1, 2, 128).transpose(1, 2).flatten(1)
        next(table.parameters()).data.copy_(interleaved)
    return model


def steps(steps):
    """ComplEx in a bare loop, without the trainer's overhead."""
    model, batches = _complex_model(), torch.as_tensor(inputs.triples(steps, 512))
    optimizer = torch.optim.Adagrad(model.parameters(), 0.1, fused=True)
    entities, relations = model.entity_representations[0], model.relation_representations[0]

    def loss(batch):
        used = torch.cat([entities(batch[:, 0]), relations(batch[:, 1]), entities(batch[:, 2])])
        errors = torch.nn.functional.cross_entropy(model.score_t(batch[:, :2]), batch[:, 2])
        return errors + 0.02 * (used.abs() ** 3).sum() / len(batch)

    def run():
        for batch in batches:
            optimizer.zero_grad()
            loss(batch).backward()
            optimizer.step()

    return run, loss(batches[0]).detach()


# Sized as ours are. PyKEEN has no InteractE, so ConvE, which it extends, stands in.
_MODELS = {
    "transe": (models.TransE, {"embedding_dim": 256, "scoring_fct_norm": 2}),
    "distmult": (models.DistMult, {"embedding_dim": 256}),
    "complex": (models.ComplEx, {"embedding_dim": 128}),
    "rotate": (models.RotatE, {"embedding_dim": 128}),
    "rescal": (models.RESCAL, {"embedding_dim": 64}),
    "tucker": (models.TuckER, {"embedding_dim": 64}),
    "interacte": (models.ConvE, {"embedding_dim": 128}),
}


def trainer(steps, model="complex"):
    """An epoch of its own training loop, on as many distinct queries as we train on."""
    triples = torch.as_tensor(inputs.triples(steps * 512))
    order = torch.arange(len(triples))
    triples[:, 0], triples[:, 1] = order % inputs.ENTITIES, order // inputs.ENTITIES
    facts = CoreTriplesFactory.create(triples, inputs.ENTITIES, 2 * inputs.RELATIONS)
    kind, options = _MODELS[model]
    network = kind(triples_factory=facts, loss="crossentropy", random_seed=0, **options)
    optimizer = torch.optim.Adagrad(network.parameters(), 0.1)
    loop = LCWATrainingLoop(
        model=network,
        triples_factory=facts,
        optimizer=optimizer,
        automatic_memory_optimization=False,
    )
    epochs = itertools.count(1)

    def run():
        epoch = next(epochs)
        loop.train(facts, epoch, 512, use_tqdm=False, continue_training=epoch > 1, pin_memory=False)

    return run, None


def ranking(count, known):
    """Its evaluator on the same scores. Subjects are ranked through reciprocals, as ours are."""
    triples = torch.as_tensor(inputs.triples(count + known))
    flipped = triples.flip(1) + torch.tensor([0, inputs.RELATIONS, 0])
    queries, facts = torch.cat([triples[:count], flipped[:count]]), torch.cat([triples, flipped])
    model, evaluator = _complex_model(), RankBasedEvaluator()

    def run():
        options = {"batch_size": 512, "use_tqdm": False, "targets": ("tail",)}
        return evaluator.evaluate(model, queries, additional_filter_triples=[facts], **options)

    return run, lambda: run().get_metric("tail.realistic.inverse_harmonic_mean_rank")
