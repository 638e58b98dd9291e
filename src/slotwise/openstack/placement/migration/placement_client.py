"""Calls another Placement service."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

from slotwise.model.errors import BadInput, NotFound, Refused
from slotwise.openstack.service_client import ServiceClient

Item = TypeVar("Item")
Result = TypeVar("Result")
# It is called with the name of a task, the number of items done, and the number of all items.
ProgressCallback = Callable[[str, int, int], None]

# Each microversion is given by its minor number: 28 stands for 1.28, which brought consumer generations.
_OLDEST_MICROVERSION = 28
_NEWEST_MICROVERSION = 39
CONSUMER_TYPES_MICROVERSION = 38

_THREADS = 6


class Service(ServiceClient):
    """A client of a Placement service. Entering it as a context manager agrees on a microversion."""

    def __init__(self, url: str, report_progress: ProgressCallback) -> None:
        super().__init__(url)
        self.microversion = 0
        self._report_progress = report_progress

    def __enter__(self) -> Self:
        try:
            max_version = self.get("/")["versions"][0]["max_version"]
            self.microversion = min(int(max_version.removeprefix("1.")), _NEWEST_MICROVERSION)
        except (LookupError, TypeError, ValueError, NotFound, Refused):
            raise BadInput(f"{self.url} is not a Placement service. Give its URL from the catalog.") from None
        if self.microversion < _OLDEST_MICROVERSION:
            raise BadInput(
                f"{self.url} has microversion 1.{self.microversion}. "
                f"Upgrade it to 1.{_OLDEST_MICROVERSION} or later."
            )
        self.version_header = f"placement 1.{self.microversion}"
        return self

    @property
    def has_consumer_types(self) -> bool:
        return self.microversion >= CONSUMER_TYPES_MICROVERSION

    def map_with_progress(
        self, task: str, function: Callable[[Item], Result], items: Iterable[Item], threads: int = _THREADS
    ) -> Iterator[Result]:
        """Yield `function`'s result for each item, in order, working on a few items at a time."""
        items = list(items)
        executor = ThreadPoolExecutor(threads)
        try:
            for done_count, result in enumerate(executor.map(function, items), 1):
                self._report_progress(task, done_count, len(items))
                yield result
        finally:
            executor.shutdown(cancel_futures=True)
