"""Ctrl-C and SIGTERM end training at a step's end, so that the best weights can be kept."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any


@dataclass
class Interruption:
    signal_number: int | None = None

    def pass_on(self) -> None:
        """Once the work is safe, do what the signal would have done."""
        if self.signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        if self.signal_number is not None:
            raise SystemExit(128 + self.signal_number)


@contextmanager
def deferred_signals(interruption: Interruption) -> Iterator[None]:
    """Note the first signal in `interruption`. A second one acts at once."""

    def hold(number: int, frame: object) -> None:
        interruption.pass_on()
        interruption.signal_number = number

    usual: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    # A program's own handlers stay in charge, and only the main thread may set one.
    in_main_thread = threading.current_thread() is threading.main_thread()
    ours = [number for number, handler in usual.items() if in_main_thread and signal.getsignal(number) is handler]
    for number in ours:
        signal.signal(number, hold)
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, usual[number])
