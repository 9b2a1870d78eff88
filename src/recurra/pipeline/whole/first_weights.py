"""A network before its first step: random, from pretrained vectors, or from an earlier model."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from recurra.architecture import Architecture
from recurra.features.numbers import Number
from recurra.features.schema import Field
from recurra.model import Model
from recurra.networks.whole import WholeNetwork
from recurra.notes import note
from recurra.pipeline.run import Run
from recurra.pipeline.whole.inputs import FittedInputs
from recurra.pipeline.whole.linear_branch import LinearBranch
from recurra.tasks.targeted import output_slices
from recurra.tasks.whole import WholeTask


@torch.no_grad()
def new_network(
    run: Run,
    architecture: Architecture,
    std: float,
    fitted: FittedInputs,
    fields: Sequence[Field],
    linear: LinearBranch,
) -> WholeNetwork:
    network = run.build(WholeNetwork, architecture, std)
    network.linear.weight.copy_(torch.from_numpy(linear.weight))
    network.linear.bias.copy_(torch.from_numpy(linear.bias))
    network.head.bias.copy_(torch.from_numpy(np.concatenate([field.constant_logits() for field in fields])))
    text = fitted.inputs.text
    if text:
        tokens, table = len(text.tokenizer.pieces), network.embedding.weight
        # An n-gram starts as no change to its token, so that a rare one adds no noise.
        table[tokens:] = 0
        if fitted.vectors is not None:
            ids, vectors = fitted.vectors.for_tokens(text.tokenizer, architecture.embedding_size)
            table[ids] = std * torch.from_numpy(vectors)
            note(f"Vectors: {len(ids):,} of {tokens:,} tokens start from pretrained ones")
        if run.pretrained:
            table[:tokens] = run.pretrained.table()
            for reader in list(network.readers)[: network.texts]:
                run.pretrained.start(reader.recurrent)  # type: ignore[arg-type]
        table.requires_grad_(not run.settings.freeze_embeddings)
    if run.parent and (earlier := run.parent_task(WholeTask)):
        _inherit(network, fields, run.parent, earlier.fields)
    run.alter(network, text)
    return network.to(run.device)


def _inherit(network: WholeNetwork, fields: Sequence[Field], parent: Model, old_fields: Sequence[Field]) -> None:
    """Everything but the outputs, and of those the ones that mean the same in both models."""
    weights = {name: torch.from_numpy(array).float() for name, array in parent.engine.weights().items()}
    shared = {name: weight for name, weight in weights.items() if not name.startswith(("head.", "linear."))}
    network.load_state_dict(shared, strict=False)
    # The bias as one more input, so that an output is one row.
    head = torch.cat([network.head.weight, network.head.bias[:, None]], dim=1)
    old_head = torch.cat([weights["head.weight"], weights["head.bias"][:, None]], dim=1)
    before = list(zip(old_fields, output_slices(old_fields), strict=True))
    for field, place in zip(fields, output_slices(fields), strict=True):
        for old, old_place in before:
            if old.kind == field.kind and (old.column == field.column or len(before) == len(fields) == 1):
                head[place] = _carried_over(field, head[place], old, old_head[old_place])
    network.head.weight.copy_(head[:, :-1])
    network.head.bias.copy_(head[:, -1])


def _carried_over(field: Field, fresh: Tensor, old: Field, rows: Tensor) -> Tensor:
    if isinstance(field, Number) or isinstance(old, Number):
        assert isinstance(field, Number) and isinstance(old, Number)
        rows = rows * old.scale / field.scale
        rows[:, -1] += (old.mean - field.mean) / field.scale
        return rows

    def by_class(outputs: Tensor, classes: list[str]) -> dict[str, Tensor]:
        """Two classes share one output, the difference of theirs."""
        shared = len(outputs) < len(classes)
        return dict(zip(classes, torch.cat([-outputs, outputs]) / 2 if shared else outputs, strict=True))

    known = by_class(fresh, field.classes) | by_class(rows, old.classes)
    carried = torch.stack([known[name] for name in field.classes])
    return carried.diff(dim=0) if len(fresh) < len(carried) else carried
