"""The baseline of translation and captions: answer as the most similar training input was answered."""

from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.metrics import pairwise_distances_argmin

_SCORES_AT_ONCE = 5_000_000


def nearest_texts(known: Sequence[str], asked: Sequence[str]) -> np.ndarray:
    """The place in `known` of each asked text's neighbour, by TF-IDF over its words' character n-grams."""
    # No n-gram reaches across words, so each distinct word is cut up only once.
    words = CountVectorizer(tokenizer=str.split, token_pattern=None, dtype=np.float32)
    texts = words.fit_transform([*known, *asked])
    ngrams = CountVectorizer(analyzer="char_wb", ngram_range=(2, 4), dtype=np.float32)
    spellings = ngrams.fit_transform(words.get_feature_names_out())
    counts = texts[: len(known)] @ spellings
    weigh = TfidfTransformer(sublinear_tf=True).fit(counts)
    vectors, queries = weigh.transform(counts, copy=False), weigh.transform(texts[len(known) :] @ spellings)
    size = 1 + _SCORES_AT_ONCE // max(vectors.shape)
    parts = (queries[start : start + size].T.toarray(order="C") for start in range(0, len(asked), size))
    return np.concatenate([(vectors @ part).argmax(axis=0) for part in parts])


def nearest_images(known: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """The same for images, by the distance between their pixels."""
    return pairwise_distances_argmin(*(images.reshape(len(images), -1).astype(np.float32) for images in (asked, known)))
