"""PyKEEN's models, scored against all entities in a bare loop without its trainer's overhead."""

import torch
from pykeen import models
from pykeen.triples import CoreTriplesFactory

from benchmarks import inputs


def _complex_model():
    facts = CoreTriplesFactory.create(
        torch.from_numpy(inputs.triples(1)), inputs.ENTITIES, 2 * inputs.RELATIONS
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
    model, batches = _complex_model(), torch.from_numpy(inputs.triples(steps, 512))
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
