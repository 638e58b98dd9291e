"""Makes up the fleet of `slotwise up --example`. Every host's name starts with `example-`."""

import shlex
import shutil
import sys
from pathlib import Path

from slotwise.cli.output.listings import print_claim, print_hosts
from slotwise.cli.output.terminal import format_table, print_line
from slotwise.client.client import Client
from slotwise.model.errors import Refused
from slotwise.model.handles import Handle
from slotwise.model.hosts import Device, Host, NumaNode, Offer
from slotwise.model.requests import HostSelector, Need, Request, Rule

_WHOLE_OFFERS = (Offer("PGPU"),)
_VGPU_OFFERS = tuple(Offer("VGPU", f"A40-{memory_gb}Q", count=48 // memory_gb) for memory_gb in (4, 12, 24))
_MIG_OFFERS = (
    Offer("VGPU", "1g.10gb", starts=tuple(range(7))),
    Offer("VGPU", "2g.20gb", size=2, starts=(0, 2, 4)),
    Offer("VGPU", "3g.40gb", size=4, starts=(0, 4)),
    Offer("VGPU", "7g.80gb", size=8, starts=(0,)),
)
_REQUEST = Request(
    needs={
        "gpu": Need("PGPU", 2, traits=("CUSTOM_H100",)),
        "nic": Need("SRIOV_NET_VF", where={"physical_network": "fabric"}),
        "cpu": Need("VCPU", 16),
    },
    rules=(Rule(same="numa"),),
    hosts=HostSelector(traits=("CUSTOM_EXAMPLE",)),
)
NEXT_STEPS = (
    ("attach example-train", "the libvirt XML; or --format domain, --format cdi"),
    ("claim train-42 PGPU=2 SRIOV_NET_VF=1 --same numa", "a claim of your own"),
    ("claim slices VGPU:3g.40gb VGPU:1g.10gb=2 --same device", "MIG slices of one card"),
    ("claim big PGPU=6 --same numa", "a refusal, explained"),
    ("capacity PGPU=4 --same numa", "how many more fit"),
    ("devices --host example-mig-01", "who holds what"),
    ("release example-train", "give it back"),
    ("discover", "this machine's real devices"),
)


def example_fleet() -> list[Host]:
    return [
        *(
            _make_host(
                f"gpu-0{number}", f"r{(number + 1) // 2}", _make_cards(8, "H100", _WHOLE_OFFERS), nics=4
            )
            for number in range(1, 5)
        ),
        _make_host("vgpu-01", "r3", _make_cards(4, "A40", _WHOLE_OFFERS + _VGPU_OFFERS), nics=2),
        _make_host("mig-01", "r3", _make_cards(4, "A100", _WHOLE_OFFERS + _MIG_OFFERS), nics=2),
        _make_host("fpga-01", "r3", _make_cards(2, "U250", (Offer("FPGA"),)), nics=2),
    ]


def demonstrate(client: Client) -> None:
    """Report the example hosts, place a claim on them, and print commands to try next."""
    for host in example_fleet():
        client.report(host)
    print_line()
    print_line("The hosts named example-* are made up. The other is this machine.")
    print_line()
    print_hosts(client.hosts())
    print_line()
    print_line("Asking for two H100s, a fabric VF and 16 CPUs on one NUMA node:")
    print_line()
    try:
        print_claim(client.claim("example-train", _REQUEST))
    except Refused as refusal:  # The ledger may be from an earlier run.
        print_line(refusal.detail)
    print_line()
    print_line("Try these in another terminal. Ctrl-C here stops the server.")
    print_line()
    folder = Path(sys.argv[0]).absolute().parent
    if Path(shutil.which("slotwise") or "").parent != folder:
        print_line(f"  export PATH={shlex.quote(str(folder))}:$PATH")
    print(
        *format_table(((f"slotwise {words}", f"# {purpose}") for words, purpose in NEXT_STEPS), indent=2),
        "",
        sep="\n",
        flush=True,
    )


def _make_host(name: str, rack: str, cards: list[Device], *, nics: int) -> Host:
    return Host(
        name=f"example-{name}",
        traits=("CUSTOM_EXAMPLE",),
        attributes={"rack": rack},
        numa=tuple(NumaNode(node, {"VCPU": 64, "MEMORY_MB": 524288}) for node in (0, 1)),
        devices=(*cards, *(_make_nic(index, nics) for index in range(nics))),
    )


def _make_cards(count: int, product: str, offers: tuple[Offer, ...]) -> list[Device]:
    """Return cards of one product, spread evenly over up to four PCIe switches."""
    switch_count = min(count, 4)
    return [
        _make_device(
            index * switch_count // count,
            switch_count,
            3 + index,
            offers,
            (f"CUSTOM_{product}",),
            product=product,
        )
        for index in range(count)
    ]


def _make_nic(index: int, count: int) -> Device:
    bus = _switch_bus(index, count) + 12
    handles = {slot: Handle("pci", address=f"0000:{bus:02x}:01.{slot}") for slot in range(8)}
    offers = (Offer("SRIOV_NET_VF", count=8, handles=handles),)
    return _make_device(index, count, 12, offers, (), product="ConnectX-7", physical_network="fabric")


def _make_device(
    switch: int,
    switch_count: int,
    bus_offset: int,
    offers: tuple[Offer, ...],
    traits: tuple[str, ...],
    **attributes: str,
) -> Device:
    """Return a device under a PCIe switch. The first half of a host's switches are on NUMA node 0."""
    bus = _switch_bus(switch, switch_count)
    attributes["pcie_switch"] = f"0000:{bus:02x}:00.0"
    return Device(f"0000:{bus + bus_offset:02x}:00.0", offers, 2 * switch // switch_count, traits, attributes)


def _switch_bus(switch: int, switch_count: int) -> int:
    """Return the PCI bus of one of a host's switches, which are spread over the range of buses."""
    return 0x10 + 0xE0 * switch // switch_count
