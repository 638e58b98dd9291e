"""Sets up the log of a process that keeps running, such as the server or the agent."""

import re
import sys
import time
from functools import lru_cache

import structlog
from structlog import dev, processors
from structlog.typing import EventDict, Processor, WrappedLogger

from slotwise.server.log_fields import log_fields

_find_word_break = re.compile(r"""[ \t\r\n="']""").search
_TIME_FORMAT = "%Y-%m-%d %H:%M:%S"


def log_to_stderr(log_format: str) -> None:
    """Send the log to standard error, as `json` or else as text. Times are in UTC."""
    rendering: list[Processor]
    if log_format == "json":
        rendering = [processors.TimeStamper(fmt="iso"), processors.format_exc_info, processors.JSONRenderer()]
    elif sys.stderr.isatty():
        in_colour = dev.ConsoleRenderer(pad_event_to=0, exception_formatter=dev.plain_traceback)
        rendering = [processors.TimeStamper(fmt=_TIME_FORMAT), in_colour]
    else:
        rendering = [_plain_text]
    structlog.configure(
        processors=[_add_level_and_fields, *rendering],
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )


def _add_level_and_fields(_logger: WrappedLogger, method: str, entry: EventDict) -> EventDict:
    return {**entry, **log_fields.get(), "level": "error" if method == "exception" else method}


def _plain_text(logger: WrappedLogger, method: str, entry: EventDict) -> str:
    """Lay an entry out as structlog does for a terminal, but with no colour, in a fraction of the time."""
    if "exc_info" in entry:
        traceback = processors.format_exc_info(logger, method, entry).pop("exception", "")
        return f"{_plain_text(logger, method, entry)}\n{traceback}".rstrip()
    start = f"{_time_text(int(time.time()))} [{entry.pop('level'):9}] {entry.pop('event')}"
    fields = [
        f" {key}={value}" if isinstance(value, str) and not _find_word_break(value) else f" {key}={value!r}"
        for key, value in sorted(entry.items())
    ]
    return start + "".join(fields)


@lru_cache(1)
def _time_text(second: int) -> str:
    return time.strftime(_TIME_FORMAT, time.gmtime(second))
