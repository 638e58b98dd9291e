"""Maintenance windows."""

import pytest

from slotwise import NoFit
from slotwise.ledger import maintenance
from tests.ledger.reservations.test_commands import cpu, gpu
from tests.support.memory import Memory, at_hour, gpus, host, hour


@pytest.fixture
def memory():
    return Memory(host("h", *gpus(4), cpus=4))


def test_a_window_lists_the_claims_and_reservations_that_would_still_be_there(memory):
    for name, end in {"gone": {"until": "+5h"}, "late": {"until": "+6h"}, "endless": {}}.items():
        memory.claim(gpu(**end), name)
    memory.reserve(gpu(), 6, 8, "during")
    memory.reserve(gpu(), 7, 8, "after")
    window = memory.close("h", 5, 7)
    assert window["claims"] == [
        {"project": "default", "name": "endless"},
        {"project": "default", "name": "late", "until": at_hour(6)},
    ]
    assert [each["name"] for each in window["reservations"]] == ["during"]


def test_it_keeps_off_only_the_claims_that_would_overlap_it(memory):
    memory.close("h", 5, 7)
    assert [
        memory.capacity(request) for request in (gpu(), cpu(1), gpu(until="+5h"), cpu(1, until="+5h"))
    ] == [0, 0, 4, 8]
    with pytest.raises(
        NoFit, match="the host has a maintenance window: the booking starts at 2030-01-01T05:00:00Z"
    ):
        memory.claim(gpu())
    memory.pass_time(hour(6))
    assert memory.capacity(gpu(until="+1m")) == 0
    memory.pass_time(hour(7))
    assert (memory.capacity(gpu()), memory.fleet.windows) == (4, {})


def test_a_window_on_a_device_leaves_the_rest_of_its_host(memory):
    memory.close("h", 5, 7, "gpu0")
    assert (memory.capacity(gpu()), memory.capacity(cpu(1))) == (3, 8)


def test_a_claim_is_extended_only_up_to_a_window(memory):
    memory.claim(gpu(until="+1h"), "job")
    memory.close("h", 5, 7)
    with pytest.raises(NoFit, match=r"closed for maintenance .* It can last until 2030-01-01T05:00:00Z"):
        memory.extend("job", "never")
    memory.extend("job", "+5h")


def test_uncordoning_ends_only_a_window_that_has_begun(memory):
    memory.close("h", 1, 3)
    later = memory.close("h", 5, 7)
    memory.enact(maintenance.uncordon(memory.fleet, "h", None, hour(2)))
    assert list(memory.fleet.windows) == [later["uuid"]]


def test_a_window_outlasts_its_hosts_reports(memory):
    memory.close("h", 5, 7)
    memory.report(host("h", *gpus(6), cpus=4))
    assert memory.capacity(gpu()) == 0
