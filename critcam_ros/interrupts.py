"""Turn the signals that stop a command into KeyboardInterrupt, so that every one of them runs the same cleanup."""

from __future__ import annotations

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
REPEAT_TIMEOUT_S = 2.0  # `timeout` and launch send their signal twice, and the second would abort the cleanup


def restore_signal_handlers() -> None:
    """Reinstall Python's handlers of STOP_SIGNALS, from the main thread.

    Importing pycolmap replaces that of SIGTERM with glog's, which prints a stack trace and ends the process at once.
    """
    if threading.current_thread() is threading.main_thread():
        for number in STOP_SIGNALS:
            signal.signal(number, signal.getsignal(number))


class InterruptHandler:
    """A context, for the main thread, in which STOP_SIGNALS raise KeyboardInterrupt. Ignored signals stay ignored."""

    _deferred_signals: ClassVar[list[int] | None] = None  # a list within `defer_signals`

    def __init__(self) -> None:
        self.received_signal: signal.Signals | None = None
        self._raised_at_s = -math.inf
        self._previous_handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}

    def __enter__(self) -> None:
        for number, handler in self._previous_handlers.items():
            if handler != signal.SIG_IGN:
                signal.signal(number, self._handle_signal)

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        for number, handler in self._previous_handlers.items():
            if signal.getsignal(number) == self._handle_signal:  # the node's own handlers must last until it exits
                signal.signal(number, handler)
        if self.received_signal and isinstance(error, Exception):
            raise KeyboardInterrupt from error  # an interrupted import or library call raises an exception of its own

    @classmethod
    @contextmanager
    def defer_signals(cls) -> Iterator[None]:
        """Delay the KeyboardInterrupt of an active handler to the end of the block. Blocks must not be nested."""
        deferred_signals: list[int] = []
        cls._deferred_signals = deferred_signals
        try:
            yield
        finally:
            cls._deferred_signals = None
            for number in deferred_signals:
                signal.raise_signal(number)

    def _handle_signal(self, number: int, _frame: object) -> None:
        if self._deferred_signals is not None:
            self._deferred_signals.append(number)
        elif time.monotonic() - self._raised_at_s > REPEAT_TIMEOUT_S:
            self._raised_at_s = time.monotonic()
            self.received_signal = signal.Signals(number)
            raise KeyboardInterrupt
