"""Turns Ctrl-C and SIGTERM into a request to stop, and breaks out of an env that hangs."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

GRACE_S = 3.0


class Aborted(BaseException):
    """Not an Exception, so that it passes through the handling of an env's own faults."""


@dataclass
class StopRequest:
    number: int = 0  # the signal, once one has come
    can_abort: Callable[[], bool] = lambda: False


@contextmanager
def catching_signals(is_command: bool) -> Iterator[StopRequest]:
    """The batch gets GRACE_S to end. Then `Aborted` is raised, as soon as that loses nothing.

    A second Ctrl-C kills a command, and raises KeyboardInterrupt in a script or a notebook.
    """
    request, owner = StopRequest(), os.getpid()

    def handle(number: int, handler: Callable[[int, object], None]) -> None:
        stack.callback(signal.signal, number, signal.signal(number, handler))

    def note(number: int, frame: object) -> None:
        if os.getpid() != owner:  # a forked env, which must not outlive a request to end it
            return os._exit(128 + number) if number == signal.SIGTERM else None
        signal.signal(signal.SIGINT, signal.SIG_DFL if is_command else signal.default_int_handler)
        if not request.number:
            handle(signal.SIGALRM, abort)
            signal.setitimer(signal.ITIMER_REAL, GRACE_S, 0.5)
            stack.callback(signal.setitimer, signal.ITIMER_REAL, 0)
        request.number = number

    def abort(number: int, frame: object) -> None:
        if request.can_abort():
            raise Aborted

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # only it may handle signals
            handle(signal.SIGINT, note)
            handle(signal.SIGTERM, note)
        yield request
