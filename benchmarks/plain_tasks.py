"""The peer of `paths.py`: each task as a careful PyTorch user writes it, from the file to the predictions.

Polars reads and SentencePiece tokenizes. Batches are sorted by length and padded, so that oneDNN fuses the layers, and
Adam is fused. A network is run by PyTorch or, once exported, by ONNX Runtime.
"""

import io
import itertools
import time
from types import SimpleNamespace

import numpy as np
import onnxruntime
import polars as pl
import sacrebleu
import sentencepiece
import torch
from PIL import Image
from plain_generation import PlainModel
from torch import nn
from torch.nn.functional import cross_entropy, l1_loss, mse_loss

PREDICTED_ROWS, SEARCHED_ROWS = 256, 64


def padded(rows):
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    ids = np.zeros((len(rows), max(1, lengths.max())), np.int64)
    ids[np.arange(ids.shape[1]) < lengths[:, None]] = np.fromiter(itertools.chain(*rows), np.int64)
    return torch.from_numpy(ids), torch.from_numpy(lengths.clip(1))


def by_length(sequences, size):
    order = np.argsort(np.fromiter(map(len, sequences), np.int64), kind="stable")
    return np.split(order, range(size, len(order), size))


def picked(sequences, rows):
    return [sequences[row] for row in rows.tolist()]


class Reader(nn.Module):
    """The reverse direction is a second layer over flipped rows."""

    def __init__(self, options, vocabulary, outputs, pooled):
        super().__init__()
        self.pooled, self.embedding = pooled, nn.Embedding(vocabulary, options.embedding_size)
        self.ahead, self.behind = (nn.GRU(options.embedding_size, options.hidden_size, batch_first=True) for _ in "ab")
        self.head = nn.Linear(2 * options.hidden_size, outputs)

    def forward(self, ids, lengths):
        steps = torch.arange(ids.shape[1])
        flip = (lengths[:, None] - 1 - steps).clamp(min=0)
        ahead, behind = self.ahead(self.embedding(ids))[0], self.behind(self.embedding(ids.gather(1, flip)))[0]
        if self.pooled:
            padding = (steps >= lengths[:, None])[..., None] * -1e4
            return self.head((torch.cat([ahead, behind], dim=2) + padding).max(dim=1).values)
        return self.head(torch.cat([ahead, behind.gather(1, flip[..., None].expand_as(behind))], dim=2))


class Forecaster(nn.Module):
    def __init__(self, options):
        super().__init__()
        self.project = nn.Linear(1, options.embedding_size)
        self.layer = nn.LSTM(options.embedding_size, options.hidden_size, batch_first=True)
        self.head = nn.Linear(options.hidden_size, options.horizon)

    def forward(self, past):
        level, scale = past.mean(1, keepdim=True), past.std(1, keepdim=True) + 1e-6
        steps = self.project(((past - level) / scale)[..., None]).relu()
        return level + scale * self.head(self.layer(steps)[0][:, -1])


class Writer(PlainModel):
    """A batch's `source.lengths` are the lengths to write, as the search has it, and `read` those of the source."""

    def __init__(self, options, vocabulary, task):
        encoder = None if task == "language" else task
        super().__init__(SimpleNamespace(**vars(options), vocabulary=vocabulary, dropout=0.0, encoder=encoder))
        if task == "caption":
            blocks = (
                (nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(2), nn.GroupNorm(8, after), nn.ReLU())
                for before, after in itertools.pairwise((3, 32, 64, 128, 128))
            )
            self.convolutions = nn.Sequential(*itertools.chain(*blocks))
            self.bridge = nn.Linear(16 * 128, options.hidden_size)
            self.memory = nn.Linear(128, 2 * options.embedding_size)

    def encode(self, batch):
        if batch["source"].dtype != torch.uint8:
            return super().encode({"source": batch["source"][..., None], "source.lengths": batch["read"]})
        grid = self.convolutions(batch["source"].permute(0, 3, 1, 2) / 255 - 0.5).flatten(2).transpose(1, 2)
        keys, values = self.memory(grid).chunk(2, dim=2)
        mask = torch.zeros(len(grid), 1, grid.shape[1])
        return [self.bridge(grid.flatten(1)).tanh()[None]], (keys.transpose(1, 2).contiguous(), values, mask)

    def forward(self, teacher, lengths, source=None, read=None):
        """Each line's log-probability."""
        states, memory = self.encode({"source": source, "read": read}) if self.translates else (None, None)
        logits = self.logits(self.decode(teacher[..., 0], states, memory)[0])
        real = torch.arange(teacher.shape[1]) < lengths[:, None]
        return (logits.log_softmax(2).gather(2, teacher[..., 1:])[..., 0] * real).sum(1)


class Program:
    """What the tasks share. `run` maps the network's inputs to its output, as an array."""

    def __init__(self, task, options):
        self.task, self.options, self.session = task, SimpleNamespace(**options), None

    def read(self, path):
        return pl.read_csv(path)

    def fit_subwords(self, texts):
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=model,
            model_type="bpe",
            vocab_size=self.options.vocab_size,
            hard_vocab_limit=False,
            minloglevel=2,
        )
        self.subwords = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        return len(self.subwords)

    def tokenize(self, frame):
        return self.subwords.encode(frame["text"].to_list())

    def train(self, path, valid, out):
        """One epoch and a validation. Returns their seconds."""
        frame, self.folder = self.read(path), path.parent
        self.network = self.fit(frame)
        batches, optimizer = self.batches(frame), torch.optim.Adam(self.network.parameters(), fused=True)
        started = time.perf_counter()
        for batch in batches:
            optimizer.zero_grad()
            self.loss(*batch).backward()
            optimizer.step()
        with torch.no_grad():
            self.network.eval()
            for batch in self.batches(self.read(valid)) if valid else ():
                self.loss(*batch)
        seconds, self.example = time.perf_counter() - started, batch[:-1]
        torch.save(self.network.state_dict(), out)
        return seconds

    def shuffled(self, sequences):
        batches = by_length(sequences, self.options.batch_size)
        return [batches[place] for place in np.random.default_rng(0).permutation(len(batches))]

    def run(self, *inputs):
        if self.session:
            return self.session.run(None, {f"x{place}": x.numpy() for place, x in enumerate(inputs)})[0]
        with torch.inference_mode():
            return self.network(*inputs).numpy()

    def export(self, out):
        names = [f"x{place}" for place in range(len(self.example))]
        axes = {name: list(range(min(2, x.dim()))) for name, x in zip(names, self.example, strict=True)}
        torch.onnx.export(self.network, tuple(self.example), out, input_names=names, dynamic_axes=axes, dynamo=False)

    def use_onnx_runtime(self, path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
        self.session = onnxruntime.InferenceSession(path, options)

    def predict(self, path, out):
        self.predicted(self.read(path)).write_csv(out)


class Whole(Program):
    def fit(self, frame):
        self.labels = frame["label"].unique().sort() if self.task == "classify" else None
        outputs = 1 if self.labels is None else len(self.labels)
        return Reader(self.options, self.fit_subwords(frame["text"]), outputs, pooled=True)

    def batches(self, frame):
        ids = self.tokenize(frame)
        if self.labels is None:
            targets = frame["label"].cast(pl.Float32).to_torch()[:, None]
        else:
            targets = self.labels.search_sorted(frame["label"]).cast(pl.Int64).to_torch()
        return ((*padded(picked(ids, rows)), targets[rows]) for rows in self.shuffled(ids))

    def loss(self, ids, lengths, targets):
        return (mse_loss if self.labels is None else cross_entropy)(self.network(ids, lengths), targets)

    def predicted(self, frame):
        ids = self.tokenize(frame)
        batches = by_length(ids, PREDICTED_ROWS)
        outputs = np.concatenate([self.run(*padded(picked(ids, rows))) for rows in batches])
        outputs = outputs[np.argsort(np.concatenate(batches))]
        if self.labels is None:
            return frame.with_columns(pred=outputs[:, 0])
        chances, best = torch.from_numpy(outputs).softmax(1).max(1)
        return frame.with_columns(pred=self.labels.gather(best.numpy()), prob=chances.numpy())

    def evaluate(self, path):
        scored = self.predicted(self.read(path))
        return (scored["pred"] - scored["label"] if self.labels is None else scored["pred"] == scored["label"]).mean()


class Tagger(Program):
    def read(self, path):
        lines = pl.read_csv(path, separator="\t", new_columns=["word", "tag"], has_header=False, quote_char=None)
        sentences = lines.with_columns(sentence=pl.col("word").is_null().cum_sum()).drop_nulls()
        return sentences.group_by("sentence", maintain_order=True).all()

    def fit(self, frame):
        words, self.tags = (frame[name].explode().value_counts(sort=True)[name] for name in ("word", "tag"))
        self.words = {word: place for place, word in enumerate(words[: self.options.vocab_size - 1], 1)}
        return Reader(self.options, len(self.words) + 1, len(self.tags), pooled=False)

    def tokenize(self, frame):
        return [[self.words.get(word, 0) for word in words] for words in frame["word"].to_list()]

    def batches(self, frame):
        ids, places = self.tokenize(frame), {tag: place for place, tag in enumerate(self.tags, 1)}
        tags = [[places.get(tag, 0) for tag in row] for row in frame["tag"].to_list()]
        return ((*padded(picked(ids, rows)), padded(picked(tags, rows))[0] - 1) for rows in self.shuffled(ids))

    def loss(self, ids, lengths, targets):
        return cross_entropy(self.network(ids, lengths).flatten(0, 1), targets.flatten(), ignore_index=-1)

    def predicted(self, frame):
        ids, best = self.tokenize(frame), []
        batches = by_length(ids, PREDICTED_ROWS)
        for rows in batches:
            batch, lengths = padded(picked(ids, rows))
            best.append(self.run(batch, lengths).argmax(2)[np.arange(batch.shape[1]) < lengths.numpy()[:, None]])
        tokens = frame[np.concatenate(batches)].explode("word", "tag")
        return tokens.with_columns(pred=self.tags.gather(np.concatenate(best))).sort("sentence", maintain_order=True)

    def evaluate(self, path):
        scored = self.predicted(self.read(path))
        return (scored["pred"] == scored["tag"]).mean()


class Forecast(Program):
    windows = 0  # of an epoch; set to as many as Recurra took

    def fit(self, frame):
        return Forecaster(self.options)

    def values(self, frame):
        ordered = frame.sort("series", "step")
        return ordered["label"].cast(pl.Float32).to_torch().view(frame["series"].n_unique(), -1)

    def batches(self, frame):
        lookback = self.options.lookback
        windows = self.values(frame).unfold(1, lookback + self.options.horizon, 1)
        picks = torch.randperm(windows.shape[0] * windows.shape[1])[: self.windows]
        for some in picks.split(self.options.batch_size):
            batch = windows[some // windows.shape[1], some % windows.shape[1]]
            yield batch[:, :lookback], batch[:, lookback:]

    def loss(self, past, future):
        return l1_loss(self.network(past), future)

    def predicted(self, frame):
        forecast = self.run(self.values(frame)[:, -self.options.lookback :].contiguous())
        return pl.DataFrame({"pred": forecast}).with_row_index("series").explode("pred")

    def evaluate(self, path):
        values, horizon = self.values(self.read(path)), self.options.horizon
        forecast = self.run(values[:, -horizon - self.options.lookback : -horizon].contiguous())
        return np.abs(forecast - values[:, -horizon:].numpy()).mean()


class Generative(Program):
    lengths = ()  # to write for each test row; set to those that Recurra wrote

    def fit(self, frame):
        texts = pl.concat([frame[name] for name in ("text", "label") if name in frame.columns])
        return Writer(self.options, self.fit_subwords(texts), self.task)

    def sources(self, frame):
        if self.task == "caption":
            return [np.asarray(Image.open(self.folder / name).convert("RGB")) for name in frame["file"]]
        return self.tokenize(frame) if self.task == "translate" else None

    def source_batch(self, sources, rows):
        if self.task == "caption":
            return torch.from_numpy(np.stack(picked(sources, rows))), torch.zeros(len(rows))
        return padded(picked(sources, rows)) if sources else ()

    def teacher(self, ids, rows):
        targets, lengths = padded([[*line, 0] for line in picked(ids, rows)])
        return torch.stack([targets.roll(1, 1), targets], dim=2), lengths

    def batches(self, frame):
        ids, sources = self.subwords.encode(frame[frame.columns[-1]].to_list()), self.sources(frame)
        return ((*self.teacher(ids, rows), *self.source_batch(sources, rows), None) for rows in self.shuffled(ids))

    def loss(self, *inputs):
        batch = dict(zip(("teacher", "teacher.lengths", "source", "read"), inputs[:-1], strict=False))
        return self.network.loss(batch, None)[0]

    def predicted(self, frame):
        if self.task == "language":
            ids = self.tokenize(frame)
            batches = by_length(ids, SEARCHED_ROWS)
            found = np.concatenate([self.run(*self.teacher(ids, rows)) for rows in batches])
        else:
            sources, found = self.sources(frame), []
            batches = by_length(sources, SEARCHED_ROWS)
            for rows in batches:
                batch = dict(zip(("source", "read"), self.source_batch(sources, rows), strict=True))
                written = self.network.search(batch | {"source.lengths": torch.tensor(self.lengths)[rows]}, 5)
                found += self.subwords.decode([hypotheses[0] for hypotheses in written])
        return frame[np.concatenate(batches)].with_columns(pred=pl.Series(found))

    def evaluate(self, path):
        scored = self.predicted(self.read(path))
        if self.task == "language":
            return scored["pred"].mean()
        pairs = scored["pred"].to_list(), [scored["label"].to_list()]
        return sacrebleu.corpus_bleu(*pairs), sacrebleu.corpus_chrf(*pairs)


PROGRAMS = {"classify": Whole, "regress": Whole, "tag": Tagger, "forecast": Forecast}
PROGRAMS |= dict.fromkeys(("language", "translate", "caption"), Generative)
