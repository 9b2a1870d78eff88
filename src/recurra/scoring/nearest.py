"""The baseline of translation and captions: answer as the most similar training input was answered."""

from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import pairwise_distances_argmin


def nearest_texts(known: Sequence[str], asked: Sequence[str]) -> np.ndarray:
    """The place in `known` of each asked text's neighbour, by TF-IDF over character n-grams."""
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True, dtype=np.float32)
    vectors = vectorizer.fit_transform(known)
    return pairwise_distances_argmin(vectorizer.transform(asked), vectors, metric="cosine")


def nearest_images(known: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """The same for images, by the distance between their pixels."""
    return pairwise_distances_argmin(*(images.reshape(len(images), -1).astype(np.float32) for images in (asked, known)))
