"""The log of a process that keeps running. A busy server writes thousands of lines a second."""

import sys
import time
from functools import lru_cache

import structlog
from structlog import dev, processors
from structlog.typing import EventDict, Processor

_BREAKS = frozenset(" \t=\r\n\"'")


def log_to_stderr(log_format: str) -> None:
    ending: list[Processor] = [_Text()]
    if log_format == "json":
        ending = [processors.TimeStamper(fmt="iso"), processors.format_exc_info, processors.JSONRenderer()]
    structlog.configure(
        processors=[structlog.contextvars.merge_contextvars, processors.add_log_level, *ending],
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )


class _Text:
    """As structlog's console renderer, which is five times as slow, and left to do colours and tracebacks."""

    def __init__(self) -> None:
        self._colours = sys.stderr.isatty()
        self._in_full = dev.ConsoleRenderer(
            colors=self._colours, pad_event_to=0, exception_formatter=dev.plain_traceback
        )

    def __call__(self, logger: object, method: str, entry: EventDict) -> str:
        moment = _moment(int(time.time()))
        if self._colours or "exc_info" in entry:
            return self._in_full(logger, method, {**entry, "timestamp": moment})
        start = f"{moment} [{entry.pop('level'):9}] {entry.pop('event')}"
        pairs = [
            f"{key}={value}" if isinstance(value, str) and _BREAKS.isdisjoint(value) else f"{key}={value!r}"
            for key, value in sorted(entry.items())
        ]
        return " ".join([start, *pairs])


@lru_cache(1)
def _moment(second: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(second))
