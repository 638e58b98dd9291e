import pytest
from msgspec.structs import replace

from slotwise import Refused
from slotwise.attach.domain.cells import CpuTopology
from slotwise.attach.pools import Backing
from tests.support.domains import Holdings

MIB, GIB = 2**10, 2**20  # in KiB


def cells_of(holdings):
    return [
        (cell.host_node, len(cell.vcpus), *cell.memory, cell.is_bound)
        for cell in holdings.machine().layout.cells
    ]


def test_sibling_threads_are_neighbouring_vcpus_and_qemus_own_threads_stay_off_them():
    layout = Holdings().cores(0, 2).cores(1, 1).machine().layout
    assert layout.vcpu_pins == tuple({cpu} for cpu in (4, 1004, 5, 1005, 104, 1104))
    assert layout.topology == (3, 1, 2)
    assert layout.emulator_cpus == {0, 1, 2, 3, 100, 101, 102, 103}


def test_shared_vcpus_float_over_their_nodes_shared_cpus_and_are_nobodys_siblings():
    layout = Holdings().cores(0, 1).pool("VCPU", 1, 2).machine().layout
    assert layout.vcpu_pins == ({4}, {1004}, {100, 101, 102, 103}, {100, 101, 102, 103})
    assert layout.topology == (2, 2, 1)


def test_qemus_threads_use_another_nodes_shared_cpus_and_the_claims_cores_only_if_there_are_none():
    holdings = Holdings().cores(0, 1)
    holdings.nodes[0] = replace(holdings.nodes[0], attributes={})
    assert holdings.machine().layout.emulator_cpus == {100, 101, 102, 103}
    holdings.nodes[1] = replace(holdings.nodes[1], attributes={"cpuset": "<any> text"})
    assert holdings.machine().layout.emulator_cpus == {4, 1004}


def test_a_cpuset_that_names_dedicated_cores_does_not_bring_them():
    holdings = Holdings().pool("VCPU", 0, 1)
    holdings.nodes[0] = replace(holdings.nodes[0], attributes={"cpuset": "0-9"})
    assert holdings.domain().cpuset == "0-3"


def test_what_is_not_claimed_is_dealt_out_by_gpus_and_never_bound():
    holdings = Holdings().gpu(0).gpu(1).nic(1).nic(1)
    assert cells_of(holdings) == [(0, 1, GIB, None, False), (1, 1, GIB, None, False)]
    assert [note.split(",")[0] for note in holdings.domain().notes] == [
        "the claim holds no CPUs",
        "the claim holds no memory",
    ]


def test_a_node_with_only_a_device_gets_a_small_cell_out_of_the_claimed_memory():
    holdings = Holdings().nic(1).pool("VCPU", 0, 4).pool("MEMORY_MB", 0, 1024)
    assert cells_of(holdings) == [(0, 4, 896 * MIB, None, True), (1, 0, 128 * MIB, None, False)]


def test_cells_with_larger_pages_come_first_so_that_every_page_is_aligned_in_the_guest():
    holdings = Holdings((0, 1, 2)).pool("MEMORY_MB", 0, 333).pool("CUSTOM_HUGEPAGES_2M", 1, 3)
    cells = holdings.pool("CUSTOM_HUGEPAGES_1G", 2, 1).machine().layout.cells
    assert [(cell.host_node, cell.memory.page_kib) for cell in cells] == [(2, GIB), (1, 2 * MIB), (0, None)]
    assert [cell.distances for cell in cells] == [(10, 23, 22), (23, 10, 21), (22, 21, 10)]


@pytest.mark.parametrize("pages_node", [0, None])
def test_hugepages_back_the_guest_and_a_note_tells_of_the_other_memory(pages_node):
    holdings = (
        Holdings().pool("VCPU", 0, 1).pool("MEMORY_MB", 0, 4096).pool("CUSTOM_HUGEPAGES_1G", pages_node, 2)
    )
    (cell,) = holdings.machine().layout.cells
    assert (cell.memory, cell.is_bound) == (Backing(2 * GIB, GIB), pages_node == 0)
    (note,) = holdings.domain().notes
    assert "gets 2G of the 6G" in note


def test_a_host_without_nodes_gives_one_cell_that_is_bound_nowhere():
    holdings = Holdings(()).gpu(None).pool("VCPU", None, 3).pool("MEMORY_MB", None, 512)
    assert cells_of(holdings) == [(None, 3, 512 * MIB, None, False)]
    assert holdings.xml().find("numatune") is None and holdings.xml().find("cputune") is None


@pytest.mark.parametrize("distances", [{}, {0: 10, 1: 10}, {0: 10, 1: 256}])
def test_distances_that_libvirt_would_refuse_are_left_out(distances):
    holdings = Holdings().gpu(0).gpu(1)
    holdings.nodes[0] = replace(holdings.nodes[0], distances=distances)
    assert holdings.xml().find(".//distances") is None


@pytest.mark.parametrize(
    ("topology", "needs_x2apic"),
    [((1, 255, 1), False), ((1, 128, 2), True), ((2, 56, 2), False), ((3, 40, 2), True)],
)
def test_apic_ids_count_the_padding_of_each_socket(topology, needs_x2apic):
    assert CpuTopology(*topology).needs_x2apic == needs_x2apic


def test_a_guest_that_no_machine_could_be_is_refused_before_it_is_laid_out():
    with pytest.raises(Refused, match="2,000,000,000 vCPUs"):
        Holdings().pool("VCPU", 0, 2 * 10**9).domain()
    holdings = Holdings(range(17))
    for node in range(17):
        holdings.nic(node)
    with pytest.raises(Refused, match="17 NUMA nodes"):
        holdings.domain()
