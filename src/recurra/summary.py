"""A model's scores beside its baselines', as rows that any output can show."""

from typing import Any

_BASELINES = {"linear": "linear model"}


def scores_by_part(report: dict[str, Any]) -> dict[str, dict[str, float]]:
    """For one target of `Model.evaluate`: the model first, then its parts and the baselines."""
    if len(report.get("blend", ())) > 1:
        parts = {"model (blend)": report["metrics"], "network": report["network"]}
    else:
        parts = {"model (network)": report["metrics"]}
    for name, scores in report["baselines"].items():
        parts[f"baseline: {_BASELINES.get(name, name.replace('_', ' '))}"] = scores
    return parts


def baseline_scores(report: dict[str, Any]) -> dict[str, float]:
    """By the report's main metric."""
    scores = {name: found.get(report["metric"]) for name, found in scores_by_part(report).items()}
    return {name: score for name, score in scores.items() if name.startswith("baseline") and score is not None}


def format_score(value: float | None) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else f"{value:.4f}" if 0.001 <= abs(value) < 1000 or not value else f"{value:,.5g}"


def summarise(validation: dict[str, Any]) -> str:
    lines = []
    for column, report in validation["targets"].items():
        metric = report["metric"]
        parts = [f"{name} {format_score(scores.get(metric))}" for name, scores in scores_by_part(report).items()]
        rows = f"{report['rows']:,} {report.get('unit', 'rows')}"
        lines.append(f"Validation {metric} of {column!r} on {rows}: {', '.join(parts)}")
    return "\n".join(lines)
