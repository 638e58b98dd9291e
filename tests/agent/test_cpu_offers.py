"""Each CPU of a machine is reserved, dedicated or shared, and never two of these."""

import pytest

from slotwise import BadInput
from slotwise.agent.starter_config import build_starter_config
from slotwise.hardware.machine import read_machine
from tests.agent.test_discovery import look
from tests.support.sysfs import Sysfs


@pytest.fixture
def sysfs(tmp_path):
    """Two nodes of four cores, whose threads are N and N + 8. CPU 15 is offline."""
    tree = Sysfs(tmp_path / "box")
    tree.write("devices/system/cpu", online="0-14")
    tree.write("devices/system/node/node0", cpulist="0-3,8-11")
    tree.write("devices/system/node/node1", cpulist="4-7,12-15")
    for cpu in range(15):
        siblings = "7" if cpu == 7 else f"{cpu % 8},{cpu % 8 + 8}"
        tree.write(f"devices/system/cpu/cpu{cpu}/topology", thread_siblings_list=siblings)
    return tree


def offered(survey):
    return [(node.resources["VCPU"], node.attributes.get("cpuset"), node.cores) for node in survey.host.numa]


def test_the_shared_cpuset_has_neither_reserved_nor_dedicated_cpus(sysfs):
    survey = look(sysfs, "reserve: {cpus: 4}\ndedicated: 2-3,10-11,6-7,14")
    assert offered(survey) == [(2, "1,9", ((2, 10), (3, 11))), (2, "5,13", ((6, 14), (7,)))]
    assert survey.host.numa[0].distances == {0: 10, 1: 21}
    assert not survey.warnings


def test_half_a_core_goes_to_nobody_and_an_offline_cpu_is_named(sysfs):
    survey = look(sysfs, "dedicated: 2-3,11,15")
    assert offered(survey)[0] == (5, "0-1,8-10", ((3, 11),))
    assert survey.warnings == [
        "dedicated of c names CPU 15, not online here",
        "dedicated of c names parts of cores, so nobody gets CPU 2. "
        "Add the sibling threads, 10, or leave those cores out",
    ]


def test_a_cpu_whose_siblings_are_unknown_is_not_dedicated(tmp_path):
    survey = look(Sysfs(tmp_path / "box"), "dedicated: 2-3")
    assert offered(survey)[0] == (2, "0-1", ())
    assert "nobody gets CPUs 2-3" in survey.warnings[0]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("dedicated: 0-3\nreserve: {cpuset: '0,8'}", "dedicated: has 0, as reserve.cpuset does"),
        ("dedicated: all", "'all' is no list of CPUs"),
        ("dedicated: 0-3\nroot: nova", "cpu_dedicated_set"),
        (
            "dedicated: 1-7,9-14\nreserve: {cpus: 4}",
            "reserve.cpus: is 4, but the machine has only 2 to spare",
        ),
    ],
)
def test_a_config_that_contradicts_itself_is_refused(sysfs, config, message):
    with pytest.raises(BadInput, match=message):
        look(sysfs, config)


def test_the_starter_config_suggests_whole_cores(sysfs):
    survey = look(sysfs, build_starter_config(read_machine(sysfs.root)).replace("# dedicated:", "dedicated:"))
    assert [node.cores for node in survey.host.numa] == [((2, 10), (3, 11)), ((6, 14), (7,))]
    assert not survey.warnings
