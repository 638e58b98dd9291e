"""Runs every health check on the offered devices, and keeps what must be known from one round to the next."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from slotwise.agent.config_health import HealthSettings
from slotwise.agent.health import link_faults, xid_marks
from slotwise.agent.health.card_faults import find_card_faults
from slotwise.agent.health.command import HealthCommand
from slotwise.agent.health.history import HealthHistory, LinkHistory, load_history, parse_repair_notice
from slotwise.agent.health.hold_down import ReportedHealth, apply_hold_down, still_matters
from slotwise.agent.health.stored_faults import describe_earlier_gpu_faults, recall_faults, store_faults
from slotwise.agent.kinds.pci.cards import PciCard
from slotwise.agent.report_text import trim_for_report
from slotwise.client.local_files import agent_folder, write_atomically
from slotwise.formats.fields import quoted
from slotwise.hardware import sysfs
from slotwise.hardware.health.amd_ras import find_ras_faults
from slotwise.hardware.health.faults import HardwareFault
from slotwise.hardware.health.kernel_log import KernelLog
from slotwise.hardware.health.pci_functions import is_asleep
from slotwise.hardware.health.xids import parse_xid
from slotwise.hardware.nvidia.gpu_faults import describe_unreadable_gpu
from slotwise.hardware.pci import function_folder
from slotwise.model.errors import BadInput
from slotwise.model.hosts import Device

_FaultsById = dict[str, list[HardwareFault]]
# A sound GPU is briefly unreadable too, while it is reset or changes its driver.
_UNREADABLE_SECONDS = 30


class HealthMonitor:
    """The health of one machine's devices.

    The history is read from `history_path`, and is written back unless the monitor is `read_only`. `wake` is
    called when there is news between two checks.
    """

    def __init__(
        self,
        root: Path,
        history_path: Path | None,
        *,
        read_only: bool = True,
        wake: Callable[[], object] = lambda: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._root, self._clock = root, clock
        self._path_to_write = None if read_only else history_path
        self._command = HealthCommand(wake)
        self._kernel_log: KernelLog | None = None
        self._unreadable_since_by_address: dict[str, float] = {}
        self._load_warnings: list[str] = []
        boot = sysfs.read_text(root / "proc/sys/kernel/random/boot_id") or ""
        try:
            self._history = load_history(history_path, boot)
        except BadInput as error:
            self._history = HealthHistory(boot)
            self._load_warnings.append(f"{error.detail}. The devices' health is worked out anew")
        self._saved_history = self._history
        self.warnings: list[str] = []  # These are about the last check.

    def check(
        self, settings: HealthSettings, devices: Sequence[Device], cards: Sequence[PciCard]
    ) -> list[Device]:
        """Return the devices with their faults and remedies. `cards` are those of the PCI devices."""
        now, self.warnings = self._clock(), list(self._load_warnings)
        repaired_addresses = self._follow_kernel_log(settings, cards)
        self._forget_repaired(repaired_addresses)
        self._store_nvml_faults(cards, now)
        card_faults = self._check_cards(settings, cards, repaired_addresses)
        command_faults = self._check_by_command(settings, devices, now)
        found_by_id: _FaultsById = {}
        for device in devices:
            found = found_by_id[device.id] = card_faults.get(device.id, []) + command_faults.get(
                device.id, []
            )
            if device.fault:  # Its own kind has found this.
                found.append(HardwareFault(device.fault, device.remedy or ""))
        repaired_ids = {card.id for card in cards if card.name in repaired_addresses}
        self._apply_hold_downs(found_by_id, repaired_ids, now, settings.hold_down_seconds)
        self._save_history()
        reported = self._history.reported
        return [_with_fault(device, reported.get(device.id, ReportedHealth()).fault) for device in devices]

    def _apply_hold_downs(
        self, found_by_id: _FaultsById, repaired_ids: set[str], now: float, hold_down_seconds: float
    ) -> None:
        """Bring what is reported up to date. A device that is absent for a while keeps its hold-down."""
        previous_by_id, reported_by_id = self._history.reported, {}
        for device_id in (*previous_by_id, *found_by_id):
            previous = None if device_id in repaired_ids else previous_by_id.get(device_id)
            found = found_by_id.get(device_id, [])
            reported = apply_hold_down(previous or ReportedHealth(), found, now, hold_down_seconds)
            if still_matters(reported, now, hold_down_seconds):
                reported_by_id[device_id] = reported
        self._history = replace(self._history, reported=reported_by_id)

    def _follow_kernel_log(self, settings: HealthSettings, cards: Sequence[PciCard]) -> set[str]:
        """Bring the Xid marks up to date, and return the addresses that root has newly called repaired."""
        marks_by_address = {
            address: xid_marks.without_remedied(marks, function_folder(self._root, address))
            for address, marks in self._history.xids.items()
        }
        sequence, repaired_addresses = self._history.sequence, set()
        kernel_log = self._open_kernel_log(settings, cards)
        for message in kernel_log.read_new_messages() if kernel_log else ():
            if message.sequence <= self._history.sequence:
                continue
            if address := parse_repair_notice(message.text):
                marks_by_address.pop(address, None)
                repaired_addresses.add(address)
                sequence = message.sequence
            elif xid := parse_xid(message.text):
                folder = function_folder(self._root, xid.address)
                marks = marks_by_address.get(xid.address, {})
                marks_by_address[xid.address] = xid_marks.with_xid(marks, xid, folder)
                sequence = message.sequence
        standing_marks = {address: marks for address, marks in marks_by_address.items() if marks}
        self._history = replace(self._history, sequence=sequence, xids=standing_marks)
        return repaired_addresses

    def _open_kernel_log(self, settings: HealthSettings, cards: Sequence[PciCard]) -> KernelLog | None:
        if cards and self._kernel_log is None:
            try:
                self._kernel_log = KernelLog(self._root)
            except OSError as error:
                wants_xids = "xids" not in settings.skipped_checks and self._root == Path("/")
                if wants_xids and any(card.is_nvidia_gpu for card in cards):
                    self.warnings.append(
                        f"Xids go unseen, because /dev/kmsg cannot be read: {error.strerror}. "
                        "Run as root, or add xids to health.skip"
                    )
        return self._kernel_log

    def _forget_repaired(self, addresses: set[str]) -> None:
        nvml_faults, awake_faults = dict(self._history.nvml_faults), dict(self._history.faults_while_awake)
        for address in addresses:
            nvml_faults.pop(address, None)
            awake_faults.pop(address, None)
            self._unreadable_since_by_address.pop(address, None)
        self._history = replace(self._history, nvml_faults=nvml_faults, faults_while_awake=awake_faults)

    def _store_nvml_faults(self, cards: Sequence[PciCard], now: float) -> None:
        """Bring the GPUs' stored faults up to date. Only a successful reading takes any away."""
        self._unreadable_since_by_address = {
            card.name: self._unreadable_since_by_address.get(card.name, now)
            for card in cards
            if card.is_unreadable_alone
        }
        stored = dict(self._history.nvml_faults)
        for card in cards:
            faults = list(card.nvml_faults)
            if card.gpu is None or card.nvml_problem:
                faults += recall_faults(stored, card)
            if now - self._unreadable_since_by_address.get(card.name, now) >= _UNREADABLE_SECONDS:
                faults.append(describe_unreadable_gpu(card.name))
            store_faults(stored, card, faults)
        self._history = replace(self._history, nvml_faults=stored)

    def _check_cards(
        self, settings: HealthSettings, cards: Sequence[PciCard], repaired_addresses: set[str]
    ) -> _FaultsById:
        """Return each card's faults, with the gravest first."""
        readable_cards = [card for card in cards if self._may_read(card)]
        new_faults = self._check_readable_cards(settings, readable_cards, repaired_addresses)
        # A card that must not be disturbed keeps the faults that it had when it was last read, unless
        # they may come from a check that has since been turned off.
        skipped_checks = frozenset(settings.skipped_checks) - {"xids"}
        has_fewer_checks = not skipped_checks <= self._history.skipped_checks
        stored = {} if has_fewer_checks else dict(self._history.faults_while_awake)
        for card in readable_cards:
            store_faults(stored, card, new_faults[card.id])
        self._history = replace(self._history, faults_while_awake=stored, skipped_checks=skipped_checks)
        return {
            card.id: [
                *find_card_faults(self._root, card),
                *describe_earlier_gpu_faults(self._history.nvml_faults, card),
                *self._find_xid_faults(settings, card),
                *recall_faults(stored, card),
            ]
            for card in cards
        }

    def _may_read(self, card: PciCard) -> bool:
        """Return whether a card's links and counters are the host's to read: it is awake, and in no VM."""
        function = card.function
        if function is None or (function.on_vfio and function.in_use):
            return False
        return not is_asleep(function_folder(self._root, function.address))

    def _check_readable_cards(
        self, settings: HealthSettings, cards: Sequence[PciCard], repaired_addresses: set[str]
    ) -> _FaultsById:
        """Read the cards' links into the history, and return the faults of their counters and links."""
        links_by_id = {
            card.id: link_faults.read_card_links(
                self._root, card.function, settings.skipped_checks, self._history
            )
            for card in cards
            if card.function
        }
        histories = {
            address: history
            for address, history in self._history.links.items()
            if address not in repaired_addresses
        }
        faults_by_id: _FaultsById = {}
        for card_id, links in links_by_id.items():
            if links.address in repaired_addresses:
                history = link_faults.accept_links(links)
            else:
                history = link_faults.update_history(
                    histories.get(links.address, LinkHistory()), links, self._clock()
                )
            histories[links.address] = history
            faults = faults_by_id[card_id] = []
            if "amd_ras" not in settings.skipped_checks:
                faults += find_ras_faults(function_folder(self._root, links.address))
            faults += link_faults.find_link_faults(links, history, links_by_id.values())
        self._history = replace(self._history, links=histories)
        return faults_by_id

    def _find_xid_faults(self, settings: HealthSettings, card: PciCard) -> Iterator[HardwareFault]:
        if "xids" not in settings.skipped_checks:
            marks = self._history.xids.get(card.name, {})
            yield from xid_marks.describe_marks(card.name, marks, settings.skipped_xids)

    def _check_by_command(
        self, settings: HealthSettings, devices: Sequence[Device], now: float
    ) -> _FaultsById:
        """Return the faults that the operator's command has found. It may name a device by its address."""
        result = self._command.latest_result(settings, now)
        if result.problem:
            self.warnings.append(f"the health command {settings.command[0]} {result.problem}")
        ids_by_name = _ids_by_name(devices)
        faults_by_id: _FaultsById = {}
        for name, fault in result.faults_by_id.items():
            if name in ids_by_name:
                faults_by_id.setdefault(ids_by_name[name], []).append(fault)
        if unknown_name := next((name for name in result.faults_by_id if name not in ids_by_name), None):
            self.warnings.append(
                f"the health command names {quoted(unknown_name)}, which is no offered device. "
                "Start each line with an id that `slotwise discover` shows"
            )
        return faults_by_id

    def _save_history(self) -> None:
        if self._path_to_write and self._history != self._saved_history:
            try:
                write_atomically(self._path_to_write, msgspec.json.encode(self._history).decode())
                self._saved_history = self._history
            except BadInput as error:
                self.warnings.append(f"a restart may forget faults: {error.detail}")


def open_monitor(
    root: Path, *, read_only: bool = True, wake: Callable[[], object] = lambda: None
) -> HealthMonitor:
    """Return a monitor with this machine's history. A copied tree has none."""
    history_path = agent_folder() / "health.json" if root == Path("/") else None
    return HealthMonitor(root, history_path, read_only=read_only, wake=wake)


def _ids_by_name(devices: Sequence[Device]) -> Mapping[str, str]:
    """Return the devices' ids by themselves and by their PCI addresses. An id wins over an address."""
    ids_by_address = {
        address: device.id for device in devices if (address := device.attributes.get("address"))
    }
    return ids_by_address | {device.id: device.id for device in devices}


def _with_fault(device: Device, fault: HardwareFault | None) -> Device:
    if fault is None:
        return device
    description = trim_for_report(fault.description) or "it is sick"
    return replace(device, fault=description, remedy=trim_for_report(fault.remedy))
