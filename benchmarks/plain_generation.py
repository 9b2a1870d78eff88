"""The peer of `generation_speed.py`: Recurra's generative network in plain PyTorch."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy, dropout, linear, pad


class PlainModel(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        cell, hidden, width = {"lstm": nn.LSTM, "gru": nn.GRU}[sizes.cell], sizes.hidden_size, sizes.embedding_size
        self.rate, self.translates = sizes.dropout, sizes.encoder is not None
        self.embedding, self.bias = nn.Embedding(sizes.vocabulary, width), nn.Parameter(torch.zeros(sizes.vocabulary))
        nn.init.normal_(self.embedding.weight, std=0.5 * width**-0.5)
        joined = hidden + width * self.translates
        self.layers = nn.ModuleList(cell(joined if n else width, hidden, batch_first=True) for n in range(sizes.layers))
        self.project, self.norm = nn.Linear(joined, width), nn.LayerNorm(width)
        if self.translates:
            inputs = [2 * hidden if n else width for n in range(sizes.layers)]
            self.forwards, self.backwards = (
                nn.ModuleList(cell(n, hidden, batch_first=True) for n in inputs) for _ in "fb"
            )
            self.bridge, self.memory = nn.Linear(2 * hidden, hidden), nn.Linear(2 * hidden, 2 * width)
            self.queries = nn.ModuleList(nn.Linear(hidden, width) for _ in inputs)

    def drop(self, x):
        return dropout(x, self.rate, self.training)

    def embed(self, ids):
        return self.drop(self.embedding(ids) * self.embedding.embedding_dim**0.5)

    def encode(self, batch):
        ids, lengths = pad(batch["source"][..., 0], (0, 1)), batch["source.lengths"] + 1
        rows, steps = torch.arange(len(ids)), torch.arange(ids.shape[1])
        flip = rows[:, None], (lengths[:, None] - 1 - steps) % len(steps)
        x = embedded = self.embed(ids)
        states = []
        for forward, backward in zip(self.forwards, self.backwards, strict=True):
            ahead, behind = forward(x)[0], backward(x[flip])[0]
            ends = torch.cat([ahead[rows, lengths - 1], behind[rows, lengths - 1]], dim=1)
            states.append(torch.tanh(self.bridge(ends))[None].float())
            x = self.drop(torch.cat([ahead, behind[flip]], dim=2))
        keys, values = self.memory(x).chunk(2, dim=2)
        return states, (keys.transpose(1, 2).contiguous(), values + embedded, (steps >= lengths[:, None, None]) * -1e4)

    def decode(self, tokens, states, source):
        x, after, context = self.embed(tokens), [], 0
        for number, layer in enumerate(self.layers):
            x, state = layer(x, states and states[number])
            x = self.drop(x)
            after.append(state)
            if source:
                keys, values, mask = source
                queries = self.queries[number](x).view(len(keys), -1, keys.shape[1])
                weights = torch.baddbmm(mask, queries, keys, alpha=keys.shape[1] ** -0.5).softmax(2)
                context = torch.bmm(weights, values).view(*tokens.shape, -1)
                x = torch.cat([x, context], dim=2)
        return self.norm(self.project(x) + context), after

    def logits(self, features):
        return linear(features, self.embedding.weight, self.bias)

    def loss(self, batch, states):
        states, source = self.encode(batch) if self.translates else (states, None)
        tokens, targets = batch["teacher"].long().unbind(2)
        features, states = self.decode(tokens, states, source)
        real = torch.arange(tokens.shape[1]) < batch["teacher.lengths"][:, None]
        loss = cross_entropy(self.logits(features[real]), targets[real], label_smoothing=0.1 * self.translates)
        return loss, None if self.translates else [tuple(part.detach() for part in state) for state in states]

    @torch.inference_mode()
    def sample(self, length):
        token, states = torch.zeros(1, 1, dtype=torch.long), None
        # oneDNN repacks an LSTM's weights at every call, so for single steps the plain cell is faster.
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            for _ in range(length):
                features, states = self.decode(token, states, None)
                sums = self.logits(features[0, 0]).softmax(0).cumsum(0)
                token = torch.searchsorted(sums, torch.rand(1, 1) * sums[-1])

    @torch.inference_mode()
    def search(self, batch, beam):
        """Each row is as long as its source."""
        (states, source), caps = self.encode(batch), batch["source.lengths"]
        tokens, totals = torch.zeros(len(caps), 1, dtype=torch.long), torch.zeros(len(caps), 1)
        history, finished = tokens[..., None], []
        for step in range(int(caps.max()) + 1):
            count, live = tokens.shape
            features, states = self.decode(tokens.view(-1, 1), states, source)
            log_probs = self.logits(features).log_softmax(-1).view(count, live, -1)
            extended = (log_probs + totals[..., None]).view(count, -1)
            totals, places = extended.topk(beam) if beam > 1 else extended.max(1, keepdim=True)
            parents, tokens, rows = (
                places // log_probs.shape[2],
                places % log_probs.shape[2],
                torch.arange(count)[:, None],
            )
            history, chosen = torch.cat([history[rows, parents], tokens[..., None]], dim=2), rows * live + parents
            if not (going := caps > step).all():
                finished += history[~going].tolist()
                tokens, totals, history, chosen, caps = (x[going] for x in (tokens, totals, history, chosen, caps))
                source = tuple(part[going] for part in source)
            states = [state[:, chosen.flatten()] for state in states]
        return finished
