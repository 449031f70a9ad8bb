"""Errors meant for people."""

from pydantic import ValidationError


class GpupackError(Exception):
    """Something the user can act on. The command line prints it as one line, with no traceback."""


def first_problem(error: ValidationError) -> str:
    """A validation error as one line: where, and what is wrong there."""
    problem = error.errors(include_url=False, include_input=False)[0]
    where = ".".join(str(part) for part in problem["loc"])
    what = problem["msg"].removeprefix("Value error, ")
    return f"{where}: {what}" if where else what
