"""What Linux sees on the machine that Slotwise makes for a large claim."""

from tests.suites.machine.guest import boot
from tests.support.domains import Holdings


def test_a_guest_sees_each_device_on_its_node_and_each_gpu_under_one_switch_with_its_nics(tmp_path):
    holdings = Holdings(nodes=(2, 3, 5))
    for switch in range(4):
        node = 2 if switch < 2 else 5
        for _ in range(2):
            holdings.gpu(node, f"switch{switch}", functions=2, bars="128G,32M")
        for _ in range(2):
            holdings.nic(node, f"switch{switch}")
    holdings.nic(3).nic(None)  # One is on a node with no claimed CPUs or memory, and one on no known node.
    holdings.cores(2, 1).cores(5, 1).pool("MEMORY_MB", 2, 512).pool("MEMORY_MB", 5, 512)
    units = [unit for unit in holdings.assignments if unit.handle]
    bar_bytes = {
        address: 128 * 2**30 if unit.resource_class == "PGPU" and address == unit.handle.address else 2**25
        for unit in units
        for address in (unit.handle.address, *unit.handle.companions)
    }

    seen = boot(holdings.domain().qemu, bar_bytes, holdings.machine().address_bits, tmp_path)

    assert seen.is_uefi and not seen.complaints
    assert seen.functions.keys() == bar_bytes.keys()
    assert seen.siblings_by_cpu == {0: "0-1", 1: "0-1", 2: "2-3", 3: "2-3"}
    # Linux numbers the nodes with CPUs first.
    guest_node_by_host_node = {2: 0, 5: 1, 3: 2, None: -1}
    assert seen.cpus_by_node == {0: "0-1", 1: "2-3", 2: "-"}
    assert seen.distances_by_node == {0: [10, 27, 25], 1: [27, 10, 28], 2: [25, 28, 10]}
    switch_pairs = set()
    for unit in units:
        function = seen.functions[unit.handle.address]
        assert function.node == guest_node_by_host_node[unit.numa]
        for companion in unit.handle.companions:
            assert seen.functions[companion].path[-1] == function.path[-1].removesuffix(".0") + ".1"
        _root_bus, _root_port, *switch_ports, _ = function.path
        switch_pairs.add((holdings.attributes[unit.device].get("pcie_switch"), *switch_ports[:1]))
    guest_switches = {pair[1] for pair in switch_pairs - {(None,)}}
    assert len(switch_pairs) == 5 and len(guest_switches) == 4
