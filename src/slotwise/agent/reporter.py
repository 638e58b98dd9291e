"""The agent's loop: observe the machine, and report it when it has changed."""

import random
import threading
import time
from collections.abc import Callable

import structlog

from slotwise.agent.survey import Survey
from slotwise.client.client import Client
from slotwise.model.errors import SlotwiseError
from slotwise.model.hosts import Host

_REPEAT_SECONDS = 60  # the server may have forgotten the host; an equal report costs it no write

_log = structlog.get_logger()


class Reporter:
    def __init__(self, observe: Callable[[], Survey], client: Client) -> None:
        self._observe, self._client = observe, client
        self._survey = observe()
        self._reported: Host | None = None
        self._reported_at = 0.0
        self._complaints: set[str] = set()

    @property
    def warnings(self) -> list[str]:
        return self._survey.warnings

    def report(self) -> None:
        """Send the last observation, unless the server has just been told the same."""
        host = self._survey.host
        if host != self._reported or time.monotonic() - self._reported_at > _REPEAT_SECONDS:
            self._client.report(host)
            if host != self._reported:
                _log.info("reported", host=host.name, devices=len(host.devices))
            self._reported, self._reported_at = host, time.monotonic()

    def run(self, interval: float, stop: threading.Event) -> None:
        """Outlives a server that is away and a config that is being edited, and says each trouble once."""
        while not stop.is_set():
            try:
                self._survey = self._observe()
                self.report()
                complaints = set(self.warnings)
            except SlotwiseError as error:
                complaints, self._reported = {error.detail}, None
            for complaint in sorted(complaints - self._complaints):
                _log.warning(complaint)
            self._complaints = complaints
            stop.wait(interval * random.uniform(0.9, 1.1))
