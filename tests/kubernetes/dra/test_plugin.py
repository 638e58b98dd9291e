"""The plugin's sockets, under a stand-in kubelet. tests/suites/kubelet has a real one."""

import pytest

from slotwise import Refused
from slotwise.kubernetes.dra.checkpoint import HeldUnit
from slotwise.kubernetes.dra.plugin import KubeletPlugin
from slotwise.model.orders import Order, Unit
from slotwise.model.records.allocations import Footprint
from tests.support.kubelet import Kubelet

UNIT = Unit("grant", "gpu", 0, "PGPU", attach="container")
ORDER = Order("prepare", UNIT, Footprint("whole:PGPU:", (0,)), cdi_name="uid-gpus", request="gpus")


class PickyDriver:
    """Refuses the claim that is named "bad"."""

    def prepare(self, claim, deadline):
        self.unprepare(claim, deadline)
        return [HeldUnit(claim, "gpu-0", ORDER)]

    def unprepare(self, claim, deadline):
        if claim.name == "bad":
            raise Refused(f"{claim} is refused")


@pytest.fixture
def kubelet(tmp_path_factory):
    kubelet = Kubelet(tmp_path_factory.mktemp("k"))  # The path of a socket must be short.
    plugin = KubeletPlugin(kubelet.folder, "node", PickyDriver())
    plugin._keep_serving()
    yield kubelet
    plugin._server.stop(None).wait()


def claim(name):
    return {"metadata": {"namespace": "lab", "name": name, "uid": "uid"}}


def test_the_kubelet_finds_the_driver_and_is_given_a_claims_devices(kubelet):
    (device,) = kubelet.prepare(claim("good")).devices
    assert (device.request_names, device.pool_name, device.device_name) == (["gpus"], "node", "gpu-0")
    assert [name.partition("=")[2] for name in device.cdi_device_ids] == ["uid-gpus"]
    assert kubelet.unprepare(claim("good")).error == ""


def test_a_refusal_is_the_claims_error_and_not_the_calls(kubelet):
    assert (
        kubelet.prepare(claim("bad")).error == kubelet.unprepare(claim("bad")).error == "lab/bad is refused"
    )
