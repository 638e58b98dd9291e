"""A real server and a real agent, which offers the guest's devices."""

import re
from contextlib import ExitStack

from slotwise import Client, NoFit
from tests.suites.hardware import guest
from tests.suites.hardware.guest import PCI
from tests.support.processes import User, eventually

CONFIG = f"""
manage: true
devices:
  - {{match: {{address: "{guest.NIC}"}}, offer: vfs, vfs: 3}}
  - {{match: {{address: "{guest.SECOND_NIC}"}}, offer: whole, class: CUSTOM_NIC}}
  - match: {{address: "{guest.SRIOV_NVME}"}}
    offer: [whole, vfs]
    vfs: 2
    erase: false
    class: CUSTOM_MULTIPATH
  - {{match: {{address: "{guest.NVME}"}}, erase: true, class: CUSTOM_NVME}}
  - {{match: {{address: "{guest.DISPLAY}"}}, class: PGPU}}
  - {{match: {{address: "{guest.EDU}"}}, class: CUSTOM_EDU}}
  - {{match: {{mdev_parent: mtty}}, class: CUSTOM_SERIAL}}
usb:
  - {{match: {{port: "{guest.USB_TABLET}"}}, class: CUSTOM_TABLET}}
  - {{match: {{serial: USB0001}}, class: CUSTOM_STICK}}
"""
SECONDS = 180  # the guest may be emulated


def _names_an_open_disk(text):
    return re.search(r"/dev/nvme\w+ is (open in|in use)", text) is not None


class Bench:
    def __init__(self, home):
        self.user, self._server, self._agent = User(home), ExitStack(), ExitStack()
        (home / "agent.yaml").write_text(CONFIG)
        self.user.environment["SLOTWISE_CONFIG"] = "agent.yaml"
        self.serve("ledger.db")
        self.client = Client(self.user.url, token=self.user.token)

    def serve(self, db):
        self._server.close()
        words = ("serve", "--listen", "127.0.0.1:7568", "--db", db, "--silent-after", "1h")
        self._server.enter_context(self.user.running(*words, until="serving", seconds=SECONDS))

    def start(self, until="reported"):
        """With so slow a rescan that only events and orders can explain what it does."""
        self.stop()
        self.agent = self._agent.enter_context(
            self.user.running("agent", "--interval", 3600, until=until, seconds=SECONDS)
        )

    def stop(self):
        self._agent.close()

    def close(self):
        self.client.close()
        self._agent.close()
        self._server.close()

    def grant(self, request):
        """The report of a look that met the disk open may come at any time."""

        def is_granted():
            try:
                return self.client.claim("job", request)
            except NoFit as refusal:
                if not _names_an_open_disk(refusal.detail):
                    raise
                return self.rescan()

        self.until(is_granted)

    def await_closed_disk(self):
        """A look may have met the disk while a test had it open, and closing it sends no event."""

        def is_offered():
            reasons = " ".join(self.device(guest.NVME).reasons)
            if is_withheld := _names_an_open_disk(reasons):
                self.rescan()
            return not is_withheld

        self.until(is_offered)

    def claim(self, attach="vm", seconds=SECONDS, **needs):
        self.grant({"needs": needs, "attach": attach, "ready_within": 2 * seconds})
        assert self.client.wait("job", timeout=seconds).state == "ready"
        return self.client.attachment("job")

    def device(self, name):
        return next(status for status in self.client.devices() if status.id == name)

    def until(self, probe, seconds=SECONDS):
        return eventually(probe, seconds, pause=0.3)

    def rescan(self):
        (PCI / guest.EDU / "uevent").write_text("change")

    def release_all(self, seconds=SECONDS):
        for claim in self.client.claims():
            self.client.release(claim.name)
        try:
            self.until(lambda: not self._unsettled(), seconds)
        finally:
            print(self._unsettled(), self.agent.log.read_text()[-4000:])

    def _unsettled(self):
        return [device for device in self.client.devices() if {"cleaning", "quarantined"} & {*device.states}]
