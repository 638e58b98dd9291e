"""The result that each check of `slotwise doctor` gives."""

from typing import Literal

from slotwise.model.base import Value


class DoctorCheck(Value, frozen=True, omit_defaults=False):
    """The result of one check. With a `warning` some claims cannot be served; with a `fault` they fail."""

    verdict: Literal["ok", "warning", "fault"]
    subject: str
    finding: str
    remedy: str | None = None
