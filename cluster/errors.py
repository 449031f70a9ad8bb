"""Errors whose messages are shown to users."""

from pydantic import ValidationError


class GpupackError(Exception):
    """An error that the user can act on. The command line prints it as one line, with no traceback."""


def first_problem(error: ValidationError) -> str:
    """Return a validation error's first problem as one line: the field, and what is wrong with it."""
    problem = error.errors(include_url=False, include_input=False)[0]
    where = ".".join(str(part) for part in problem["loc"])
    what = problem["msg"].removeprefix("Value error, ")
    return f"{where}: {what}" if where else what
