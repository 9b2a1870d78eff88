"""How the epochs of a network with labels or numbers for outputs compete."""

from collections.abc import Sequence

from recurra.engine import Arrays
from recurra.features.schema import Field
from recurra.features.truth import Truth
from recurra.scoring.metrics import LOWER_IS_BETTER
from recurra.settings import Settings
from recurra.tasks.readout import Readout, calibrated_loss
from recurra.tasks.targeted import by_target


def judge(
    settings: Settings, fields: Sequence[Field], metrics: Sequence[str], outputs: Arrays, truths: Sequence[Truth]
) -> tuple[float, dict[str, float]]:
    """A score to minimise, and figures for the history.

    Unless `--metric` is given, the score is the calibrated loss, which is steadier than right answers.
    """
    loss, asked, figures = 0.0, 0.0, {}
    for field, metric, raw, truth in zip(fields, metrics, by_target(fields, outputs), truths, strict=True):
        loss += calibrated_loss(field, raw["network"], truth)
        if (rows := truth.present).any():
            readout = Readout.fit(field, ["network"], raw, truth, metric, settings.threshold)
            estimates, decided = readout.apply(field, raw)
            score = field.scores(estimates[rows], decided[rows], truth.values[rows]).get(metric, 0.0)
            figures[f"valid_{metric}" + f"[{field.column}]" * (len(fields) > 1)] = score
            if metric == settings.metric:
                asked += score if metric in LOWER_IS_BETTER else -score
    # The loss settles ties between equal scores.
    return asked + loss * (1e-6 if settings.metric else 1), {"valid_loss": loss} | figures
