"""A language model a token at a time: reading what it is given, or writing on."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from recurra.decoding.sampling import Sampler
from recurra.engine import END, Engine
from recurra.errors import DataError
from recurra.features.tokenizers import CharTokenizer, Tokenizer
from recurra.features.written import as_written, blank_batch, clean, encode_lines, token_name, unknown_ids
from recurra.settings import Settings
from recurra.tasks.streams import Stream

_USUAL_CHARACTERS, _USUAL_TOKENS = 500, 150
_ONLY = np.zeros((1, 1), np.int64)


class TextStream(Stream):
    def __init__(self, engine: Engine, tokenizer: Tokenizer, *, carries: bool) -> None:
        """Unless it `carries` its state, each line starts afresh."""
        self._tokenizer, self._carries, self._banned = tokenizer, carries, unknown_ids(tokenizer)
        tidies = isinstance(tokenizer, CharTokenizer) and not carries
        self._space = encode_lines(tokenizer, [" "]).values[0] if tidies else None
        self._blank = engine.start(blank_batch(1))
        super().__init__(engine, self._blank, {})
        self._take(END)

    def step(self, x: Any) -> dict[str, Any]:
        """Read a token, or several; a line break ends the line. Returns the `log_prob` of what was read, and the
        likeliest `next_token` with its `next_prob`."""
        if not isinstance(x, str | int):
            raise DataError(f"A language model's step is a text, such as a word or a character. Got {x!r:.60}.")
        log_prob = 0.0
        for token in self._without_spare_spaces(self._encode(str(x))):
            log_prob += float(self._memory["log_probs"][token])
            self._take(token)
        following = self._allowed()
        likeliest = int(following.argmax())
        name = token_name(self._tokenizer, likeliest)
        return {"log_prob": log_prob, "next_token": name, "next_prob": math.exp(following[likeliest])}

    def write(self, settings: Settings) -> Iterator[str]:
        """The text that follows the prompt, as it is drawn."""
        prompt = settings.prompt or ""
        given = self._encode(prompt)
        for token in self._without_spare_spaces(given):
            self._take(token)
        line = given[max((place + 1 for place, token in enumerate(given) if token == END), default=0) :]
        pieces = as_written(self._tokenizer, self._draw(settings, one_line=bool(line) and not self._carries), line)
        # Words bring their own space, which the prompt may have had already.
        doubled = prompt.endswith(" ") and not isinstance(self._tokenizer, CharTokenizer)
        for number, piece in enumerate(pieces):
            yield piece.removeprefix(" ") if doubled and not number else piece

    def _draw(self, settings: Settings, *, one_line: bool) -> Iterator[int]:
        temperature = 1.0 if settings.temperature is None else settings.temperature
        sampler = Sampler(temperature, settings.top_k, settings.top_p, np.random.default_rng(settings.seed))
        usual = _USUAL_CHARACTERS if isinstance(self._tokenizer, CharTokenizer) else _USUAL_TOKENS
        for _ in range(settings.length or usual):
            token = sampler.draw(self._allowed())
            if token == END and one_line and settings.length is None:
                return
            yield token
            self._take(token)

    def _encode(self, text: str) -> list[int]:
        lines = text.replace("\r\n", "\n").split("\n")
        keep_spacing = isinstance(self._tokenizer, CharTokenizer)
        lines = [clean(line, keep_spacing=keep_spacing) for line in lines]
        return encode_lines(self._tokenizer, lines).values[:-1].tolist()

    def _without_spare_spaces(self, tokens: list[int]) -> Iterator[int]:
        """A model of lines learned them with single spaces, and none at either end."""
        for place, token in enumerate(tokens):
            ends_line = (
                token == self._space
                and next((tokens[at] for at in range(place, len(tokens)) if tokens[at] != token), None) == END
            )
            if not (ends_line or (token == self._space and self._memory["last"][0] in (END, token))):
                yield token

    def _take(self, token: int) -> None:
        state = self._blank if token == END and not self._carries else self._state
        outputs, self._state = self._engine.step({"tokens": _ONLY + token, "parents": _ONLY}, state)
        self._memory = {"log_probs": outputs["log_probs"][0, 0], "last": np.array([token])}

    def _allowed(self) -> np.ndarray:
        log_probs = self._memory["log_probs"].copy()
        log_probs[self._banned] = -np.inf
        return log_probs
