"""The report's sections."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from recurra.analysis.embeddings import Embeddings
from recurra.analysis.flow import REMEMBERED, Gradients
from recurra.analysis.states import MOST_DRAWN, States
from recurra.analysis.structure import Summary
from recurra.charts.curves import draw_epochs
from recurra.charts.grids import Grid
from recurra.explanation.results import Explanation
from recurra.model import Model
from recurra.reporting.blocks import Block, Chart, Confusion, Listing, Marked, Words
from recurra.reporting.scores import confusion_grid, detail_grids, headline_grid, reports_of

_MOST_SHADED_CLASSES, _MOST_CLASSES, _MOST_CURVES = 20, 60, 3
_WORDS, _NEIGHBORS = 6, 6
_MOST_BARS = 40


class Input(NamedTuple):
    """One input to look at."""

    title: str
    data: Any
    picks: dict[str, Any]  # options of `Model.explain`


def scores(found: dict[str, Any], title: str) -> Iterator[Block]:
    for subject, report in reports_of(found):
        yield Listing(headline_grid(subject, report, title))
        of = f" {subject}" * (len(found["targets"]) > 1)
        if confusion := report.get("confusion"):
            few = len(confusion["labels"]) <= _MOST_SHADED_CLASSES
            yield Confusion(f"Confusion matrix{of}", **confusion) if few else Listing(confusion_grid(**confusion))
        for grid in detail_grids(report):
            part = f", the first {_MOST_CLASSES} of {len(grid.rows):,}" * (len(grid.rows) > _MOST_CLASSES)
            yield Listing(Grid(grid.title + of + part, grid.header, grid.rows[:_MOST_CLASSES]))
        if "samples" in report:
            yield Listing(Grid.of("Samples", report["samples"]))


def validation(model: Model) -> Iterator[Block]:
    """What other data's scores are to be held against."""
    for subject, report in reports_of(model.validation):
        yield Listing(headline_grid(subject, report, "Validation"))


def learning(model: Model) -> Iterator[Block]:
    history, best = model.history, model.record["training"].get("best_epoch")
    if not history:
        return

    def chart(title: str, **keys: str) -> Chart:
        lines = {name: [epoch.get(key) for epoch in history] for name, key in keys.items() if key in history[-1]}
        return Chart.of(partial(draw_epochs, title=title, lines=lines, best=best))

    yield chart("Loss", training="loss", validation="valid_loss")
    others = [key for key in history[-1] if key.startswith("valid_") and key != "valid_loss"]
    for key in others[:_MOST_CURVES]:
        metric, _, column = key.removeprefix("valid_").removesuffix("]").partition("[")
        yield chart(metric.replace("_", " ").capitalize() + f" of {column}" * bool(column), validation=key)
    yield chart("The weights' gradient", **{"mean norm": "gradient_norm", "share of steps clipped": "clipped"})


def explanations(found: Sequence[tuple[Input, Explanation]]) -> Iterator[Block]:
    for one, explanation in found:
        drawn = explanation.attention is not None or 0 < len(explanation.parts) <= _MOST_BARS or not explanation.texts
        yield Marked(
            one.title + f", at step {explanation.step}" * bool(explanation.step),
            explanation,
            Chart.of(explanation.draw) if drawn else None,
        )


def memory(flow: Gradients) -> Iterator[Block]:
    reach, verdict, *training = flow.remarks()
    yield Words(f"{verdict} {reach}", flow.verdict)
    yield Chart.of(flow.draw)
    yield from map(Listing, flow.grids())
    yield Words(" ".join([f"Memory ends where under {REMEMBERED:.0%} of the gradient arrives.", *training]))


def states(found: States, title: str) -> Iterator[Block]:
    for layer in found.layers[:MOST_DRAWN]:
        yield Chart.of(States([layer]).draw, title)


def neighbors(embeddings: Embeddings, found: Sequence[Explanation], among: list[str] | None) -> Iterator[Block]:
    """For the words that weighed most, or else those with the longest vectors."""
    parts = [part for one in found for part in one.ranked()[:3] if part.column in one.texts]
    words = embeddings.notable([part.text for part in parts], among, _WORDS)
    if words:
        tables = embeddings.nearest(words, _NEIGHBORS, among)
        rows = [
            [word, "   ".join(f"{token} ({value:.2f})" for token, value in table.rows())]
            for word, table in zip(words, tables, strict=True)
        ]
        yield Listing(
            Grid(
                f"Nearest {'words of the data' if among else 'tokens'}", ["word", "with their cosine similarity"], rows
            )
        )


def structure(summary: Summary) -> Iterator[Block]:
    yield Chart.of(summary.draw)
    yield from map(Listing, summary.grids())
    yield from map(Words, summary.remarks())
