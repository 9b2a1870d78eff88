"""From scores to sequences: search, sampling and tag decoding, in NumPy."""
