"""The most that Recurra takes, well above what real data needs. docs/limits.md lists the same."""

import math

MEGABYTE = 10**6

# Files
CELL_BYTES = 10 * MEGABYTE
LINE_BYTES = 50 * MEGABYTE
JSON_BYTES = 500 * MEGABYTE  # a document is parsed whole, into several times its size
JSON_DEPTH = 32
COLUMNS = 20_000
# A sheet or a set of records is laid out as a full grid. That may have this many cells, or this many for each value.
GRID_CELLS, GRID_CELLS_A_VALUE = 10_000_000, 50
# A compressed file may unpack to this size, or to this many times its own, whichever is more.
UNPACKED_BYTES, UNPACKED_RATIO = 250 * MEGABYTE, 200
IMAGE_PIXELS = 120_000_000
SOUND_SECONDS, SOUND_SAMPLES = 1800, 200_000_000

# Models
CLASSES = 2000
ENTITY_TYPES = 250  # decoding weighs every pair of their tags
SEQUENCE_COLUMNS = 500  # each has recurrent layers of its own
SEQUENCE_STEPS = 1_000_000  # of one that is read whole, for one prediction
SENTENCE_CHARACTERS = 1_000_000  # of a raw text to tag
PAIR_TOKENS = 5000  # of a text to translate, or of one that is written for an input
WEIGHTS = 500_000_000
FORECAST_WEIGHTS = 25_000_000  # the lookback times the horizon
WIDTH = 8192  # of a layer, and of pretrained vectors

# Model folders
CONFIG_BYTES = 100 * MEGABYTE
ARRAY_BYTES = 2500 * MEGABYTE
GRAPH_MEMORY_BYTES = 8000 * MEGABYTE

# The least and the most of each numeric option, and of any stored field that is named like it.
OPTIONS: dict[str, tuple[float, float]] = {
    "seed": (0, 2**32),
    "threads": (1, 1024),
    "time_limit": (0.1, 100_000_000),
    "epochs": (1, 1_000_000),
    "patience": (0, 1_000_000),
    "batch_size": (1, 1_000_000),
    "learning_rate": (1e-12, 1e30),
    "dropout": (0, 0.99),
    "recurrent_dropout": (0, 0.99),
    "clip": (0, 1e30),
    "hidden_size": (1, WIDTH),
    "layers": (1, 32),
    "embedding_size": (1, WIDTH),
    "max_length": (1, SEQUENCE_STEPS),
    "vocab_size": (2, 2_000_000),
    "threshold": (0, 1),
    "ahead": (0, 100_000),
    "horizon": (1, 10_000),
    "lookback": (1, 100_000),
    "season": (1, 100_000),
    "stride": (1, 1_000_000),
    "window": (1, 100_000),
    "beam": (1, 64),
    "n_best": (1, 64),
    "length_penalty": (0, 4),
    "length": (1, 10_000_000),
    "temperature": (0, 1000),
    "top_k": (1, 2_000_000),
    "top_p": (0, 1),
}

# The same for a model folder's other numbers that cost memory or time which its weights do not bear out.
STORED: dict[str, tuple[float, float]] = OPTIONS | {
    "token_dropout": (0, 0.99),
    "ngram_dropout": (0, 0.99),
    "table_dropout": (0, 0.99),
    "side": (4, 1024),
    "slots": (1, 64),
    "segment": (1, OPTIONS["lookback"][1]),
    "future_segment": (1, OPTIONS["horizon"][1]),
    "audio.rate": (4000, 48_000),
    "audio.width": (1, 256),
    "frame_layout.window": (1, 256),
    "frame_summary.segments": (1, 256),
    "hash_index.bits": (1, 24),
    "image_encoder.blocks": (1, 64),
    "ngram_bag.sizes": (1, 16),
    "ngram_bag.norm": (1e-6, 1e6),
    "number.scale": (math.ulp(0), math.inf),
    "output_limits.longest": (0, PAIR_TOKENS + 1),
    "output_limits.ratio": (0, PAIR_TOKENS + 1),
    "spacing.step": (math.ulp(0), math.inf),
    "trends.spans": (2, 100_000),
}
