"""Managed hosts whose NICs' VFs can be set up, and requests for them."""

from slotwise.formats.fields import Field
from slotwise.formats.networks import read_allowance
from slotwise.ledger.allowances import set_allowance
from tests.support.managed import Managed
from tests.support.memory import VF, ask, device, host


def mac(number):
    return f"02:00:00:00:00:{number:02x}"


def macs(first, last):
    return f"{mac(first)}-{mac(last)}"


def nic(name="nic", link_layer="ethernet", count=4, resource_class="SRIOV_NET_VF", **attributes):
    if link_layer:
        attributes[f"settable_{resource_class.lower()}"] = link_layer
    return device(name, {"class": resource_class, "count": count, "mode": "vfs"}, kind="nic", **attributes)


def vfs(count=1, **network):
    return ask(nic=VF | {"count": count, "network": network})


class Networked(Managed):
    def __init__(self, *documents):
        super().__init__(*(documents or (host("a", nic()), host("b", nic()))))

    def allow(self, allowance, project="default"):
        value = None if allowance is None else read_allowance(Field(allowance, "allowance"))
        self.enact(set_allowance(self.fleet, project, value))

    def settle(self):
        for name in self.fleet.host_names:
            self.say(name)

    def ordered(self, claim):
        """The settings that agents are to make for a claim, as text, by replica id."""
        by_replica = {}
        for name in self.fleet.host_names:
            for order in self.orders(name):
                if (order.goal, order.unit.claim) == ("prepare", claim):
                    by_replica.setdefault(order.unit.replica, []).append(str(order.unit.network or ""))
        return {replica: sorted(settings) for replica, settings in by_replica.items()}
