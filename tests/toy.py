"""Small generated data sets with a known answer."""

import numpy as np
import polars as pl

GOOD = ["good", "great", "lovely", "좋았다", "최고"]
BAD = ["bad", "awful", "boring", "싫었다", "최악"]
FILLER = ["the", "film", "food", "was", "really", "today", "service", "영화", "음식", "정말", "오늘", "너무"]
TINY = {"hidden_size": 16, "embedding_size": 16, "threads": 1, "quiet": True}


def sentence(random, *words):
    words = [*words, *random.choice(FILLER, random.integers(2, 7))]
    return " ".join(random.permutation(words))


def reviews(rows=240, seed=0):
    random = np.random.default_rng(seed)
    labels = random.choice(["pos", "neg"], rows)
    return pl.DataFrame(
        {
            "text": [sentence(random, random.choice(GOOD if label == "pos" else BAD)) for label in labels],
            "label": labels,
        }
    )


def tickets(rows=300, seed=0):
    """The title tells the priority, the body the department, the tags the topics, and the amount the cost."""
    random = np.random.default_rng(seed)
    records = []
    for _ in range(rows):
        urgent, department = random.random() < 0.4, random.choice(["billing", "shipping", "login"])
        tags, amount = (
            sorted(random.choice(["app", "web", "mail"], random.integers(1, 3), False)),
            random.normal(50, 10),
        )
        records.append(
            {
                "title": sentence(random, "asap" if urgent else "whenever"),
                "body": sentence(random, {"billing": "invoice", "shipping": "parcel", "login": "password"}[department]),
                "tags": ",".join(tags),
                "plan": random.choice(["free", "pro"]),
                "amount": amount,
                "priority": "urgent" if urgent else "normal",
                "department": department,
                "topics": ";".join(tag.upper() for tag in tags),
                "cost": 2 * amount + 30 * urgent,
            }
        )
    return pl.DataFrame(records)


def waves(rows=60, seed=0):
    """Two channels of unequal length. The first is slow or fast, which is the label."""
    random = np.random.default_rng(seed)
    labels = np.array(["slow", "fast"])[np.arange(rows) % 2]
    cases = []
    for label in labels:
        steps = np.arange(random.integers(20, 40))
        wave = np.sin(steps * (0.2 if label == "slow" else 1.2) + random.uniform(0, 6))
        cases.append(np.column_stack([wave, random.normal(100, 5, len(steps))]))
    return cases, labels


def metric(scores, target, name="accuracy"):
    return scores["targets"][target]["metrics"][name]
