"""Every error that a caller can meet. A `code` never changes its meaning."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from http import HTTPStatus
from typing import ClassVar

from slotwise.model.answers import Explanation, Problem, Shortfall


class SlotwiseError(Exception):
    """The base of all errors. `detail` is for people, `code` for programs."""

    code: str = "internal"
    status: ClassVar[int] = 500

    def __init__(
        self,
        detail: str,
        *,
        explanation: Explanation | None = None,
        shortfalls: tuple[Shortfall, ...] = (),
        earliest: datetime | None = None,
    ) -> None:
        super().__init__(detail)
        self.detail = detail
        self.explanation = explanation
        self.shortfalls = shortfalls
        self.earliest = earliest
        """A later start from which a refused reservation, or a claim on one, would fit."""

    def __str__(self) -> str:
        return self.detail  # Those who pass an error on may add to it.

    @property
    def problem(self) -> Problem:
        return Problem(
            HTTPStatus(self.status).phrase,
            self.status,
            self.code,
            self.detail,
            self.explanation,
            self.shortfalls,
            self.earliest,
        )


class BadInput(SlotwiseError):
    """A file, body or argument is malformed."""

    code, status = "bad_input", 400


class TooLarge(BadInput):
    """A file or body is over the size limit."""

    code, status = "too_large", 413


class Unauthorized(SlotwiseError):
    """The token is missing or wrong."""

    code, status = "unauthorized", 401


class Forbidden(SlotwiseError):
    """The token is good, but its role, project or host does not allow this."""

    code, status = "forbidden", 403


class NotFound(SlotwiseError):
    """There is no such host, claim or route."""

    code, status = "not_found", 404


class Refused(SlotwiseError):
    """The request is well formed, but the ledger says no. Nothing has changed."""

    code, status = "refused", 409


class NoFit(Refused):
    """No placement exists."""

    code = "no_fit"


class OverQuota(Refused):
    """The project's quota does not allow it."""

    code = "over_quota"


class Undecided(Refused):
    """The search ran out of budget: a placement may or may not exist."""

    code = "undecided"


class NameTaken(Refused):
    """The name belongs to something else."""

    code = "name_taken"


class AddressTaken(Refused):
    """Too few of the MACs or GUIDs that a need may have are free."""

    code = "address_taken"


class InUse(Refused):
    """The host still has claims, or something else is using the device."""

    code = "in_use"


class WrongUuid(Refused):
    """The name now belongs to another claim than the one that the caller meant."""

    code, status = "wrong_uuid", 412


class Changed(Refused):
    """The claim has changed since the caller read its ETag."""

    code, status = "changed", 412


class KeyReused(BadInput):
    """The idempotency key has been sent before, with another request."""

    code, status = "key_reused", 422


class NotReady(Refused):
    """The claim that was waited for has failed, or its devices are still not prepared."""

    code = "not_ready"


class HistoryGone(SlotwiseError):
    """The events that were asked for are past their retention, or belong to a ledger before a restore."""

    code, status = "history_gone", 410


class NotYet(SlotwiseError):
    """A kind of device raises this if a step cannot be finished now. The agent tries again."""

    code = "not_yet"


class DeviceFault(SlotwiseError):
    """A kind of device raises this if a step went wrong. The device is quarantined."""

    code = "device_fault"


class Unavailable(SlotwiseError):
    """The server cannot be reached, or cannot serve now. The same call may be sent again."""

    code, status = "unavailable", 503


_API_ERRORS = (
    BadInput,
    TooLarge,
    Unauthorized,
    Forbidden,
    HistoryGone,
    NotFound,
    Refused,
    NoFit,
    OverQuota,
    Undecided,
    NameTaken,
    AddressTaken,
    InUse,
    WrongUuid,
    Changed,
    KeyReused,
    NotReady,
    Unavailable,
)


def error_from_problem(problem: Problem) -> SlotwiseError:
    """Turn a problem document back into an error.

    A code from a newer server keeps its spelling, and gets the general class of its status.
    """
    matching = [error_class for error_class in _API_ERRORS if error_class.code == problem.code] or [
        error_class for error_class in _API_ERRORS if error_class.status == problem.status
    ]
    error = (matching[0] if matching else SlotwiseError)(
        problem.detail,
        explanation=problem.explanation,
        shortfalls=problem.shortfalls,
        earliest=problem.earliest,
    )
    error.code = problem.code
    return error


@contextmanager
def requiring_extra(name: str, purpose: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency, so that a missing one names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f'In a clone of Slotwise, run: pip install ".[{name}]"'
        raise BadInput(f"{purpose} needs the extra {name!r}, for {error.name}. {advice}") from None
