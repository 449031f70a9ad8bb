"""Polling until a condition holds, or to show that it keeps holding."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def eventually(probe: Callable[[], T | None], timeout: float = 60, what: str = "") -> T:
    """Return the first true value of `probe`. A failed assertion or look-up means "not yet"."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.02
    while True:
        failure = None
        try:
            if value := probe():
                return value
        except (AssertionError, LookupError) as error:
            failure = error
        if time.monotonic() >= deadline:
            last = repr(failure) if failure else repr(value)
            raise TimeoutError(
                f"Waited {timeout:g} s for {what or 'a condition'}; last saw {last}"
            ) from failure
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)


def consistently(probe: Callable[[], object], seconds: float = 2, what: str = "") -> None:
    """Fail unless `probe` stays true for a while: the way to show that something doesn't happen."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while value := probe():
        if time.monotonic() >= deadline:
            return
        time.sleep(0.1)
    raise AssertionError(f"{what or 'The condition'} stopped holding; saw {value!r}")
