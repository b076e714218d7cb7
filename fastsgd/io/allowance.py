"""How much memory a reader of binary files may use, and its refusal when a file needs more."""

from fastsgd.core.errors import DataError
from fastsgd.core.resources import format_bytes, memory_option
from fastsgd.io.base import Request

# What a reader may take from the part of the process's memory that no budget covers.
_SLACK_BYTES = 24_000_000
_BUDGET_OVER_REQUEST = 4  # A reader is given a quarter of the budget.


def allowance(request: Request) -> int:
    return request.memory + _SLACK_BYTES


def check_fits(size: float, request: Request, what: str, remedy: str) -> None:
    """Refuse something that can only be decoded whole, if it is too large."""
    if size > allowance(request):
        enough = memory_option(_BUDGET_OVER_REQUEST * (size - _SLACK_BYTES))
        raise DataError(
            f"{what} takes {format_bytes(size)} to decode, and cannot be read in pieces. "
            f"Use {enough} or more, or {remedy}."
        )
