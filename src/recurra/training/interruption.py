"""Ctrl-C and SIGTERM end training at a step's end, so that the best weights can be kept."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from recurra.training.ranks import ranks


@dataclass
class Interruption:
    worth_saving: bool = False  # until training has begun, a signal acts at once
    _received: int = 0  # by this process
    _agreed: int = 0

    @property
    def signal_number(self) -> int | None:
        """The signal that any rank has had. All of them must ask."""
        self._agreed = ranks().largest(self._received)
        return self._agreed or None

    def hold(self, number: int, frame: object) -> None:
        """The handler. A second signal acts at once."""
        urgent, self._received = self._received or not self.worth_saving, number
        if urgent:
            self.pass_on()

    def pass_on(self) -> None:
        """Once the work is safe, do what the signal would have done."""
        number = self._received or self._agreed
        if number == signal.SIGINT:
            raise KeyboardInterrupt
        if number:
            raise SystemExit(128 + number)


@contextmanager
def deferred_signals(interruption: Interruption) -> Iterator[None]:
    """Hand Ctrl-C and SIGTERM to `interruption` inside this block."""
    usual: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    # A program's own handlers stay in charge, and only the main thread may set one.
    in_main_thread = threading.current_thread() is threading.main_thread()
    ours = [number for number, handler in usual.items() if in_main_thread and signal.getsignal(number) is handler]
    for number in ours:
        signal.signal(number, interruption.hold)
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, usual[number])
