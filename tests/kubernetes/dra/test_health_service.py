"""The real driver's stream of health, over its socket."""

from contextlib import ExitStack

import grpc
import pytest
from msgspec.structs import replace

from slotwise.kubernetes.dra import health_service
from slotwise.kubernetes.dra.admission import admit_claim
from slotwise.kubernetes.dra.checkpoint_file import DriverFiles
from slotwise.kubernetes.dra.driver import DraDriver
from slotwise.kubernetes.dra.metadata_files import MetadataFiles
from slotwise.kubernetes.dra.plugin import KubeletPlugin
from slotwise.kubernetes.dra.unit_health import HealthSnapshot
from slotwise.kubernetes.protocols.dra_health_pb2 import HEALTHY, UNHEALTHY, UNKNOWN
from slotwise.model.orders import Orders
from tests.kubernetes.dra.test_checkpoint import OWNED, PAIR, claim
from tests.support.kubelet import Kubelet

HOLDING = admit_claim(OWNED, PAIR, "n", claim("one", "a"), "1")
HELD_DEVICE, FREE_DEVICE = PAIR.devices


@pytest.fixture
def driver(tmp_path):
    files = DriverFiles(tmp_path)
    files.write_checkpoint(HOLDING)
    return DraDriver("n", None, files, MetadataFiles(tmp_path, tmp_path), None)


@pytest.fixture
def kubelet(tmp_path_factory, driver):
    kubelet = Kubelet(tmp_path_factory.mktemp("k"))  # The path of a socket must be short.
    plugin = KubeletPlugin(kubelet.folder, "n", driver)
    plugin._keep_serving()
    yield kubelet
    plugin._server.stop(None).wait()


@pytest.mark.parametrize("version", ["v1alpha1", "v1"])
def test_the_kubelet_hears_of_each_change_of_a_held_units_health(kubelet, driver, version, monkeypatch):
    monkeypatch.setattr(health_service, "_RESEND_SECONDS", 600)
    sick = replace(HELD_DEVICE, fault="it is lost", remedy="Power-cycle the host.")
    with kubelet.watching_health(version) as stream:
        assert not next(stream).devices  # The agent has not seen the machine yet.
        for devices, expected in [
            ((HELD_DEVICE, replace(FREE_DEVICE, fault="it is hot")), (HEALTHY, "")),
            ((sick, FREE_DEVICE), (UNHEALTHY, "it is lost. Power-cycle the host.")),
            ((FREE_DEVICE,), (UNHEALTHY, "a is missing")),
            ((replace(HELD_DEVICE, fault="x" * 2000),), (UNHEALTHY, "x" * 1024)),
            (PAIR.devices, (HEALTHY, "")),
        ]:
            driver.report_round(replace(PAIR, devices=devices), Orders(), [])
            (unit,) = next(stream).devices
            assert (unit.device.pool_name, unit.device.device_name) == ("n", HOLDING.holds[0].name)
            assert (unit.health, unit.message) == expected


def test_an_unchanged_health_is_sent_again(kubelet, driver, monkeypatch):
    monkeypatch.setattr(health_service, "_RESEND_SECONDS", 0.01)
    driver.report_round(PAIR, Orders(), [])
    with kubelet.watching_health() as stream:
        assert [next(stream).devices[0].health for _ in range(3)] == [HEALTHY] * 3


def test_an_old_observation_vouches_for_no_unit():
    reply = health_service.build_health_reply("n", HealthSnapshot({"a": None, "b": "lost"}, 1000), now=2000)
    assert [(unit.health, unit.last_updated_time) for unit in reply.devices] == [
        (UNKNOWN, 1000),
        (UNHEALTHY, 1000),
    ]


def test_streams_are_bounded_and_a_closed_one_makes_room(kubelet):
    def try_to_open(streams):
        try:
            next(streams.enter_context(kubelet.watching_health()))
        except grpc.RpcError as error:
            return error.code()
        return grpc.StatusCode.OK

    with ExitStack() as streams:
        codes = [try_to_open(streams) for _ in range(5)]
    assert codes == [grpc.StatusCode.OK] * 4 + [grpc.StatusCode.RESOURCE_EXHAUSTED]
    with ExitStack() as streams:  # The server hears of the closing a moment later.
        assert any(try_to_open(streams) == grpc.StatusCode.OK for _ in range(1000))
