"""Limits a project that makes long writes to a share of the write lock, since no write can be interrupted."""

import gc
import threading
import time
from typing import NamedTuple

from slotwise.server.fair_queue import SERVER_PARTY

LONG_SECONDS = 0.02  # A change that takes more CPU time than this is long.
_REST_FACTOR = 49
_LONGEST_REST_SECONDS = 10
_ACTIVE_SECONDS = 2  # Others count as writing for this long after they last did.
_REMEMBERED_SECONDS = 30


class _LongWrite(NamedTuple):
    ended_at: float
    rest_until: float


class WritePacing:
    """Decides when each party may write. All times are from the monotonic clock."""

    def __init__(self) -> None:
        self._long_writes: dict[str, _LongWrite] = {}
        self._last_writers: dict[str, float] = {}  # Two are enough to tell any party that another writes.

    def record(self, party: str, cpu_seconds: float, now: float) -> None:
        """Note that a party has written. After a long write, it must rest in proportion to the excess."""
        if party == SERVER_PARTY:
            return
        self._last_writers.pop(party, None)
        self._last_writers = dict([*self._last_writers.items(), (party, now)][-2:])
        if cpu_seconds > LONG_SECONDS:
            rest_seconds = min((cpu_seconds - LONG_SECONDS) * _REST_FACTOR, _LONGEST_REST_SECONDS)
            recent = {name: last for name, last in self._long_writes.items() if self.is_heavy(name, now)}
            self._long_writes = recent | {party: _LongWrite(now, now + rest_seconds)}

    def is_heavy(self, party: str, now: float) -> bool:
        """Return whether the party has made a long write lately."""
        last = self._long_writes.get(party)
        return last is not None and now - last.ended_at < _REMEMBERED_SECONDS

    def may_write(self, party: str, now: float) -> bool:
        """Return whether the party may write now.

        It rests after a long write, but only while another is writing.
        """
        last = self._long_writes.get(party)
        return last is None or now >= last.rest_until or not self.are_others_writing(party, now)

    def are_others_writing(self, party: str, now: float) -> bool:
        """Return whether another party has written lately."""
        return any(name != party and now - at <= _ACTIVE_SECONDS for name, at in self._last_writers.items())


class _WorkClock(threading.local):
    """This thread's CPU time, without garbage collections: those fall on whoever happens to be running."""

    _collection_seconds = 0.0

    def __call__(self) -> float:
        return time.thread_time() - self._collection_seconds

    def on_collection(self, phase: str, _: object) -> None:
        self._collection_seconds += time.thread_time() * (1 if phase == "stop" else -1)


work_seconds = _WorkClock()
gc.callbacks.append(work_seconds.on_collection)


class Stopwatch:
    """Times the commands of one batch, one after another.

    Reading the CPU clock is a system call, at which a busy kernel may switch tasks. So it is read only after
    a command that the wall clock shows may have been long.
    """

    def __init__(self) -> None:
        self._work_at_reading = work_seconds()
        self._read_at = self._lap_began_at = time.perf_counter()

    def lap(self) -> float:
        """Return the seconds that the last command took. Any figure above `LONG_SECONDS` is CPU time."""
        began_at, self._lap_began_at = self._lap_began_at, time.perf_counter()
        seconds = self._lap_began_at - began_at
        if seconds > LONG_SECONDS:
            work_before, self._work_at_reading = self._work_at_reading, work_seconds()
            seconds = self._work_at_reading - work_before - (began_at - self._read_at)
            self._read_at = self._lap_began_at
        return seconds
