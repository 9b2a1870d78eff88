import math

import pytest
import torch
from torch.testing import assert_close
from toy_training import classifier

import recurra
from recurra import nn
from recurra.training import clock, own, trainer
from recurra.training.optimizer import Optimizer
from recurra.training.plan import Plan


def line_batches(count=10):
    generator = torch.Generator().manual_seed(0)
    return [(x, 3 * x) for x in torch.randn(count, 8, 1, generator=generator)]


def line():
    torch.manual_seed(0)
    return torch.nn.Linear(1, 1)


@pytest.mark.parametrize("clip", [0.0, 0.1])
def test_the_optimizer_is_adamw_with_clipping(clip):
    ours, theirs = line(), line()
    optimizer = Optimizer(ours, weight_decay=0.1, clip=clip, own={})
    groups = [{"params": [theirs.weight], "weight_decay": 0.1}, {"params": [theirs.bias], "weight_decay": 0.0}]
    reference = torch.optim.AdamW(groups, lr=0.05)
    for step, (x, y) in enumerate(line_batches()):
        (ours(x) - y).square().sum().backward()
        (theirs(x) - y).square().mean().backward()
        norm = torch.nn.utils.clip_grad_norm_(theirs.parameters(), clip or math.inf)
        assert optimizer.step(step, 0.05, len(x)) == pytest.approx(norm.item(), rel=1e-4)
        reference.step()
        reference.zero_grad()
    assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=1e-4)


def test_a_sparse_row_ends_up_where_dense_adam_takes_it():
    moves = []
    for sparse in (True, False):
        torch.manual_seed(0)
        embedding = torch.nn.Embedding(3, 4, sparse=sparse)
        before, optimizer = (
            embedding.weight.detach().clone(),
            Optimizer(embedding, weight_decay=0, clip=0, own={}),
        )
        for step in range(900):
            embedding(torch.tensor([1, 1] if step in (500, 800) else [0])).sum().backward()
            optimizer.step(step, 1e-3)
        moves.append(embedding.weight.detach() - before)
    assert_close(*moves, rtol=0.03, atol=1e-6)
    assert moves[0][1].abs().min() > 0.01
    assert not moves[0][2].any()


def test_a_new_end_bends_the_rate_without_a_jump():
    plan = Plan(peak=1.0, end=100, warmup=4)
    assert [plan.rate(step) for step in (0, 50, 99)] == pytest.approx([0.25, 0.5, 0.01])
    plan.end_at(60, step=50)
    assert [plan.rate(step) for step in (50, 55, 59)] == pytest.approx([0.5, 0.25, 0.05])


def test_fit_takes_a_criterion_and_a_data_loader():
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.layer = nn.StepEmbedding(4, 8), nn.GRU(8, 16, batch_first=True)
            self.pooling, self.head = nn.Pooling("last", 16), torch.nn.Linear(16, 3)

        def forward(self, ids, lengths):
            return self.head(self.pooling(self.layer(self.embedding(ids), lengths=lengths)[0], lengths))

    torch.manual_seed(0)
    ids, lengths = torch.randint(1, 4, (256, 5)), torch.randint(1, 6, (256,))
    first_token = ids[:, 0] - 1
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(ids, lengths, first_token), 16, shuffle=True)
    module = Counter()
    history = recurra.fit(module, loader, loader, loss=torch.nn.CrossEntropyLoss(), learning_rate=0.02, quiet=True)
    assert history[-1]["valid_loss"] < 0.1
    assert module(ids, lengths).argmax(dim=1).eq(first_token).all()


def test_the_carry_goes_from_batch_to_batch_without_its_history():
    module, seen = line(), []

    def loss(batch, carry):
        seen.append(carry and (carry["count"], carry["h"].requires_grad))
        h = module(batch[0])
        return h.square().sum(), len(h), {"h": h, "count": (carry["count"] if carry else 0) + 1}

    recurra.fit(module, iter(line_batches(3)), loss=loss, epochs=2, quiet=True)
    assert seen == [None, (1, False), (2, False)] * 2


def test_a_plateau_stops_the_run_and_the_best_weights_stay():
    module, mse = line(), torch.nn.MSELoss()
    valid = [(x, 1.5 * x) for x, _ in line_batches()]
    history = recurra.fit(
        module, line_batches(), valid, loss=mse, epochs=50, patience=2, learning_rate=0.05, quiet=True
    )
    losses = [record["valid_loss"] for record in history]
    assert len(losses) == losses.index(min(losses)) + 1 + 2 + 1
    assert sum(mse(module(x), y).item() for x, y in valid) / len(valid) == pytest.approx(min(losses))


def test_with_no_score_the_latest_epoch_wins_and_the_figures_are_kept():
    state = classifier(validate=lambda: (None, {"valid_loss": 9.0}), validate_first=True, rows=8).run()
    assert (state.best_epoch, state.history[-1]["valid_loss"]) == (3, 9.0)


def test_a_loss_that_is_not_finite_stops_the_run_and_says_so(capsys):
    module, steps = line(), iter(range(1000))

    def loss(batch, carry):
        spoilt = module.training and next(steps) >= 25
        return (module(batch[0]) - batch[1]).square().sum() * (math.inf if spoilt else 1), 8, None

    history = recurra.fit(module, line_batches(), line_batches(), loss=loss, quiet=True)
    assert "not finite at step 26" in capsys.readouterr().err
    assert len(history) == 2
    assert sum(loss(batch, None)[0].item() for batch in line_batches()) / 80 == pytest.approx(history[1]["valid_loss"])


def test_the_decay_ends_as_the_time_does(monkeypatch):
    module, time = line(), [0.0]
    for user in (clock, trainer, own):
        monkeypatch.setattr(user, "now", lambda: time[0])

    def loss(batch, carry):
        time[0] += 0.1 if time[0] else 5  # the first step loads kernels
        return module(batch[0]).square().sum(), 8, None

    history = recurra.fit(module, line_batches(), loss=loss, epochs=100, time_limit=25, learning_rate=1.0, quiet=True)
    assert 24 < time[0] <= 25
    assert history[-1]["rate"] < 0.02 < 0.3 < history[len(history) // 2]["rate"]


def test_the_callers_random_numbers_are_left_alone():
    module = line()
    before = torch.get_rng_state()
    recurra.fit(module, line_batches(), loss=torch.nn.MSELoss(), epochs=1, quiet=True)
    assert torch.equal(torch.get_rng_state(), before)


def test_fit_explains_a_wrong_loss_and_a_spoilt_validation_set():
    module = line()
    with pytest.raises(recurra.SettingsError, match="must return"):
        recurra.fit(module, line_batches(), loss=lambda batch, carry: module(batch[0]).sum())
    with pytest.raises(recurra.DataError, match="not finite"):
        recurra.fit(
            module,
            line_batches(),
            [(torch.ones(1, 1), torch.full((1, 1), math.nan))],
            loss=torch.nn.functional.mse_loss,
        )
