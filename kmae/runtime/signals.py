"""Holds Ctrl-C and SIGTERM back until there is a moment at which training can be saved."""

import signal
import threading
from typing import Any, NoReturn, Self

from kmae.runtime.keras_hooks import is_inside_fit


class HeldSignals:
    """Notes the first signal in `received`. A second Ctrl-C acts at once."""

    def __enter__(self) -> Self:
        self.received = 0
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        self._handlers = {number: signal.signal(number, self._note) for number in numbers}
        return self

    def __exit__(self, *error: object) -> None:
        while self._handlers:
            number, handler = self._handlers.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, frame: Any) -> None:
        # A launcher may pass on a SIGTERM that the whole job was sent, so only a person's second Ctrl-C is urgent.
        urgent = self.received and number == signal.SIGINT
        if urgent or not is_inside_fit(frame):  # a failed `fit` leaves these handlers in place
            self.__exit__()
            signal.raise_signal(number)
        self.received = number


def stop_for(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
