"""Fields that every entry in the log gets from the request during which it is made."""

from collections.abc import Mapping
from contextvars import ContextVar
from types import MappingProxyType

log_fields: ContextVar[Mapping[str, str]] = ContextVar("log_fields", default=MappingProxyType({}))
"""structlog has a variable for each field, and searches the whole context for them, which is far slower."""


def add_log_field(name: str, value: str) -> None:
    log_fields.set({**log_fields.get(), name: value})
