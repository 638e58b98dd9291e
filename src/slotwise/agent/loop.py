"""The agent's main loop, which keeps a machine in the state that the ledger's orders describe.

The loop is level-triggered. An order says how a unit should be, not what to do next, and an event only
starts the next round early. So a lost event, a crash or a reboot needs no recovery code of its own.
Every round starts afresh, and has four parts:

1. Observe: read the config, fetch the orders, and survey the machine (`survey_and_plan`).
2. Compare: work out the steps that the orders and the journal call for (`plan`).
3. Act: save the journal, write the CDI specs, and hand the steps to threads (`workers`).
4. Report: send the host document, and the outcome of each order (`order_sources`).

A round never waits for a step. For example, when a VM is granted a GPU:

    round 1   The order "prepare" is new. The journal notes it, and a thread starts to bind vfio-pci.
              The thread ends, and wakes the loop.
    round 2   The survey sees the GPU on vfio-pci. The report has its handle, and the outcome "done".
    round 3+  "prepare" runs again and finds nothing to change. After a reboot it binds the driver again.

A host that is not managed has no journal, and only observes and reports.
"""

import os
import random
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import structlog

from slotwise.agent import wakeups
from slotwise.agent.config import AgentConfig
from slotwise.agent.containers.specs import write_specs
from slotwise.agent.health.monitor import open_monitor
from slotwise.agent.journal import Journal
from slotwise.agent.order_sources import OrderSource
from slotwise.agent.plan import RoundPlan, build_outcome
from slotwise.agent.survey_and_plan import Observation, observe_machine, open_journal
from slotwise.agent.workers import IN_PROGRESS, StepWorkers
from slotwise.model.backoff import backoff_seconds
from slotwise.model.errors import SlotwiseError
from slotwise.model.orders import Orders, Outcome, UnitKey

# An order may be waiting for something that sends no event, such as a process that has its device open.
_POLL_SECONDS = 2
_FIRST_RETRY_SECONDS = 2
# The machine's boot waits no longer than this for the units of live claims to be prepared again.
_RESTORE_TIMEOUT_SECONDS = 60
# Events come in bursts, and one round can serve a whole burst.
_SETTLE_SECONDS = 0.05

_log = structlog.get_logger()


class _Management(NamedTuple):
    """The parts that an agent needs only if it prepares and cleans devices."""

    journal: Journal
    workers: StepWorkers


class Agent:
    """The loop for one machine.

    It keeps running while the server is away or the config is half edited, with the last orders and the
    last config that it could read. It logs each warning once, when the warning first appears.
    """

    # The Kubernetes driver's probes and metrics show `name`, `trouble` and `failures`.
    name = "looking at the machine"

    def __init__(self, root: Path, read_config: Callable[[], AgentConfig], source: OrderSource) -> None:
        self._root, self._read_config, self._source = root, read_config, source
        self._config = read_config()
        self._wakeup = threading.Event()
        self._health = open_monitor(root, read_only=False, wake=self._wakeup.set)
        self._host_name = observe_machine(root, self._config, Orders(), None, self._health).host.name
        self._management: _Management | None = None
        self._start_managing_if_configured()
        self._orders = Orders()
        self._is_restoring = False
        self._round_errors: list[str] = []
        self._round_warnings: set[str] = set()
        self._logged_warnings: set[str] = set()
        self.trouble: str | None = "it has not run yet"  # This is the first error of the last round.
        self.failures = 0  # This counts all the rounds that had an error.

    def run(self, interval: float, stop: threading.Event) -> None:
        """Run rounds until `stop` is set, at most `interval` seconds apart."""
        self._start_watchers(stop)
        has_notified_systemd = False
        restore_deadline = time.monotonic() + _RESTORE_TIMEOUT_SECONDS
        failures_in_a_row = 0
        while not stop.is_set():
            self._wakeup.clear()
            is_settled = self.run_round()
            failures_in_a_row = failures_in_a_row + 1 if self.trouble else 0
            pause = min(interval, self._orders.heartbeat_seconds if is_settled else _POLL_SECONDS)
            if self._config.health.command:
                pause = min(pause, self._config.health.interval_seconds)
            if failures_in_a_row:
                # The failed round has used up the event that started it, and no other may come.
                backoff = backoff_seconds(failures_in_a_row, first=_FIRST_RETRY_SECONDS, longest=interval)
                pause = min(pause, backoff)
            if not has_notified_systemd and (not self._is_restoring or time.monotonic() > restore_deadline):
                _notify_systemd_of_readiness()
                has_notified_systemd = True
            # The jitter keeps the agents of a fleet from reporting in step.
            if self._wakeup.wait(pause * random.uniform(0.8, 1)):
                time.sleep(_SETTLE_SECONDS)

    def run_round(self) -> bool:
        """Observe, compare, act and report once. Return True unless an order is still waiting."""
        outcomes: list[Outcome] = []
        self._round_warnings, self._round_errors = set(), []
        with self._recording_errors():
            self._config = self._read_config()
        with self._recording_errors():
            self._start_managing_if_configured()
            management = self._management if self._config.manage else None
            journal = management.journal if management else None
            if management:
                management.workers.collect_finished_jobs()
            is_source_reachable = self._refresh_orders()
            if journal:
                journal.note_unknown_tenants(self._orders)
            observation = observe_machine(self._root, self._config, self._orders, journal, self._health)
            if observation.host.name != self._host_name:
                # The host has been renamed, so the orders at hand are another host's.
                self._host_name, self._orders = observation.host.name, Orders()
                self._wakeup.set()
                return False
            self._round_warnings.update(observation.warnings)
            if management:
                outcomes = self._act(observation, management)
            if is_source_reachable:
                latest_orders = self._source.report_round(observation.host, self._orders, outcomes)
                if latest_orders != self._orders:
                    self._wakeup.set()
        self._publish_problems()
        return all(outcome.result != "waiting" for outcome in outcomes)

    def _start_watchers(self, stop: threading.Event) -> None:
        """Start a thread for each kind of event that ends the pause between two rounds."""
        wake = self._wakeup.set
        watchers = [
            partial(wakeups.watch_for_stop, wake, stop),
            partial(self._source.watch, lambda: self._host_name, wake, stop),
        ]
        if self._root == Path("/"):  # The kernel's events say nothing about a copied tree.
            watchers.append(partial(wakeups.watch_devices, wake, stop))
            watchers.append(partial(wakeups.watch_kernel_log, self._root, wake, stop))
        for watcher in watchers:
            threading.Thread(target=watcher, daemon=True).start()

    def _start_managing_if_configured(self) -> None:
        """Open the journal and create the workers, the first time that the config says `manage: true`."""
        if self._config.manage and not self._management:
            journal = open_journal(self._root)
            self._management = _Management(journal, StepWorkers(self._root, journal, self._wakeup.set))

    def _refresh_orders(self) -> bool:
        """Fetch the orders, and return whether that worked. If it did not, the last orders still stand."""
        with self._recording_errors():
            self._orders = self._source.fetch_orders(self._host_name)
            return True
        return False

    def _act(self, observation: Observation, management: _Management) -> list[Outcome]:
        """Save the plan's journal entries, start its steps, and return how each order stands so far."""
        plan, workers = observation.plan, management.workers
        management.journal.replace_entries(observation.journal_entries, plan.entries)
        outcomes = observation.containers.amend_outcomes(workers.current_outcomes(plan))
        outcomes |= self._write_cdi_specs(observation)
        workers.start_steps(plan.steps, observation.kinds, observation.devices.by_id)
        self._round_warnings.update(workers.set_up_errors)
        self._round_warnings.update(
            _describe_obstacle(outcome)
            for outcome in outcomes.values()
            if outcome.result != "done" and outcome.reason != IN_PROGRESS
        )
        self._is_restoring = _has_units_to_restore(plan, outcomes)
        return list(outcomes.values())

    def _write_cdi_specs(self, observation: Observation) -> dict[UnitKey, Outcome]:
        """Write the CDI specs. If that fails, return a waiting outcome for each order that needs a spec."""
        entries, folder = observation.plan.entries.values(), self._config.cdi_folder
        try:
            write_specs(Path(folder), observation.containers.specs)
        except OSError as error:
            reason = f"no CDI spec can be written in {folder}: {error.strerror}"
            orders = (entry.order for entry in entries if entry.order.cdi_name)
            return {order.unit.key: build_outcome(order, "waiting", reason) for order in orders}
        return {}

    @contextmanager
    def _recording_errors(self) -> Iterator[None]:
        """Record an error of the block as a problem of this round, and carry on after the block."""
        try:
            yield
        except SlotwiseError as error:
            self._round_warnings.add(error.detail)
            self._round_errors.append(error.detail)

    def _publish_problems(self) -> None:
        """Log the warnings that the last round did not have, and update `trouble` and `failures`."""
        for warning in sorted(self._round_warnings - self._logged_warnings):
            _log.warning(warning)
        self._logged_warnings = self._round_warnings
        self.trouble = self._round_errors[0] if self._round_errors else None
        if self.trouble:
            self.failures += 1


def _describe_obstacle(outcome: Outcome) -> str:
    yet = " yet" if outcome.result == "waiting" else ""
    return f"cannot {outcome.goal} {outcome.device}{yet}: {outcome.reason}"


def _has_units_to_restore(plan: RoundPlan, outcomes: Mapping[UnitKey, Outcome]) -> bool:
    """Return whether a unit that its tenant already had is yet to be prepared again, as after a reboot."""
    settled_keys = {key for key, outcome in outcomes.items() if outcome.result != "waiting"}
    return any(
        step.entry.order.unit.key not in settled_keys
        for step in plan.steps
        if step.action == "prepare" and step.entry.stage == "delivered"
    )


def _notify_systemd_of_readiness() -> None:
    """Tell systemd that the devices of live claims are back, so that it may start the VMs that use them."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        if address.startswith("@"):  # This is how systemd writes a socket of the abstract namespace.
            address = f"\0{address[1:]}"
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
            sender.sendto(b"READY=1", address)
