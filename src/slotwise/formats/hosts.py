"""Reads fleet files, the hosts in them or in agents' reports, and changes to a host's labels."""

from itertools import chain
from typing import NamedTuple

from slotwise.formats.devices import check_no_shared_handles, read_devices
from slotwise.formats.duplicate_checks import check_no_repeats
from slotwise.formats.fabrics import read_levels
from slotwise.formats.fields import Field, KeyReaders, quoted
from slotwise.formats.names import read_attribute, read_attributes, read_name, read_resources, read_traits
from slotwise.model import limits
from slotwise.model.fabric_partitions import FABRIC_PARTITIONS, PARTITION_ENTRY, parse_partitions
from slotwise.model.fabrics import Levels
from slotwise.model.hosts import PCPU, ROOTS, Core, Device, Host, LabelChange, NumaNode
from slotwise.model.id_ranges import format_ranges, parse_ranges
from slotwise.model.kubernetes import ALLOCATORS, ZoneResource
from slotwise.model.networks import settable_attribute


class FleetFile(NamedTuple):
    """The hosts of a fleet file. `levels` is None if the file says nothing of them."""

    hosts: list[Host]
    levels: Levels | None = None


def read_fleet(field: Field) -> FleetFile:
    """Read a list of hosts, bare or under `hosts:`, or one host as `slotwise discover --json` prints it."""
    levels = None
    if isinstance(field.value, list):
        host_list = field
    elif field["name"]:
        return FleetFile([read_host(field)])
    else:
        host_list = field.allow_only_keys("hosts", "levels")["hosts"]
        levels = read_levels(field["levels"]) if field["levels"] else None
    if not host_list:
        raise field.error("lists no hosts. Put them under `hosts:`.")
    items = host_list.items(limits.HOSTS_IN_A_FILE)
    hosts = [read_host(item) for item in items]
    check_no_repeats(items, [host.name for host in hosts], "host name")
    return FleetFile(hosts, levels)


def read_host(field: Field) -> Host:
    """Read a host with its NUMA nodes and devices, and check that these agree with each other."""
    field.allow_only_keys(*Host.__struct_fields__)
    name = read_name(field["name"])
    node_items = field["numa"].items(limits.NUMA_NODES)
    device_items = field["devices"].items(limits.DEVICES)
    nodes = tuple(map(_read_numa_node, node_items))
    node_ids = [node.id for node in nodes]
    check_no_repeats(node_items, node_ids, "NUMA node id")
    _check_cores(node_items, nodes)
    devices = read_devices(device_items, node_ids)
    host = Host(name, numa=nodes, devices=devices, **field.read_optional(_HOST_READERS))
    if host.root == "nova" and (host.traits or host.resources or any(node.totals for node in nodes)):
        raise field["root"].error("with nova, the host's traits and resources are Nova's. Leave them out.")
    _check_one_source_per_class(field, host)
    check_no_shared_handles(device_items, devices)
    _check_fabric_partitions(device_items, devices)
    if not host.managed:
        _check_nothing_is_settable(device_items, devices)
    return host


def read_label_change(field: Field) -> LabelChange:
    """Read an edit of a host's labels. An attribute that is null is to be removed."""
    field.allow_only_keys("attributes", "add_traits", "remove_traits")
    if field["attributes"]["host"]:
        raise field["attributes"]["host"].error("is always the host's name. Pick another attribute.")
    return LabelChange(
        attributes={
            key.text(): read_attribute(key.text(), value) if value else None
            for key, value in field["attributes"].entries()
        },
        add_traits=read_traits(field["add_traits"]),
        remove_traits=read_traits(field["remove_traits"]),
    )


def _read_numa_node(field: Field) -> NumaNode:
    field.allow_only_keys(*NumaNode.__struct_fields__)
    return NumaNode(field["id"].integer(0, limits.AMOUNT), **field.read_optional(_NUMA_NODE_READERS))


def _read_cores(field: Field) -> tuple[Core, ...]:
    """Read a list of cores, and sort them and their threads, so that their order in a report is no change."""
    return tuple(sorted(map(_read_core, field.items(limits.CPUS))))


def _read_core(field: Field) -> Core:
    threads = [item.integer(0, limits.CPUS - 1) for item in field.items(limits.THREADS_IN_A_CORE)]
    if not threads:
        raise field.error("has no threads. List them, as in [4, 68].")
    return tuple(sorted(threads))


def _read_distances(field: Field) -> dict[int, int]:
    return {
        node_id.integer(0, limits.AMOUNT): distance.integer(0, limits.DISTANCE)
        for node_id, distance in field.entries(limits.NUMA_NODES)
    }


def _check_cores(node_items: list[Field], nodes: tuple[NumaNode, ...]) -> None:
    """Check that no thread is in two cores or is also shared, and that `PCPU` is counted in one way."""
    if not any(node.cores for node in nodes):
        return
    dedicated: set[int] = set()
    for item, node in zip(node_items, nodes, strict=True):
        thread_count = sum(map(len, node.cores))
        if node.resources.get(PCPU, thread_count) != thread_count:
            raise item["resources"][PCPU].error(
                "on a host with `cores`, a node's PCPU is the threads of its cores. Leave it out."
            )
        for thread in chain.from_iterable(node.cores):
            if thread in dedicated:
                raise item["cores"].error(f"CPU {thread} is listed twice on this host. Keep one.")
            dedicated.add(thread)
    for item, node in zip(node_items, nodes, strict=True):
        if shared := dedicated.intersection(parse_ranges(node.attributes.get("cpuset"))):
            raise item["attributes"]["cpuset"].error(
                f"is for shared CPUs, but has {format_ranges(shared)}, which `cores` lists. Take them out."
            )


def _check_fabric_partitions(device_items: list[Field], devices: tuple[Device, ...]) -> None:
    """Check that the GPUs agree on each partition's size, and that no more than so many are in it."""
    sizes_by_id: dict[int, list[int]] = {}
    for item, device in zip(device_items, devices, strict=True):
        if not (text := device.attributes.get(FABRIC_PARTITIONS)):
            continue
        field = item["attributes"][FABRIC_PARTITIONS]
        if not all(map(PARTITION_ENTRY.fullmatch, text.split(","))):
            raise field.error(f'{quoted(text)} is no list of ID:SIZE. Write it like "0:8,1:4,3:2".')
        for partition_id, size in sorted(parse_partitions(text)):
            sizes = sizes_by_id.setdefault(partition_id, [])
            sizes.append(size)
            if size != sizes[0]:
                raise field.error(f"partition {partition_id} has the sizes {sizes[0]} and {size}. Keep one.")
            if len(sizes) > size:
                raise field.error(f"more than {size} GPUs are in partition {partition_id}. Correct its size.")


def _check_nothing_is_settable(device_items: list[Field], devices: tuple[Device, ...]) -> None:
    """Check that no NIC of a host that is not managed says that its VFs' network settings will be made."""
    for item, device in zip(device_items, devices, strict=True):
        for offer in device.offers:
            if (name := settable_attribute(offer.resource_class)) in device.attributes:
                raise item["attributes"][name].error("holds only on a managed host. Leave it out.")


def _read_zone_resource(field: Field) -> ZoneResource:
    """Read what Kubernetes counts of one resource on a NUMA node."""
    field.allow_only_keys(*ZoneResource.__struct_fields__)
    return ZoneResource(
        name=field["name"].text(),
        capacity=field["capacity"].integer(0, limits.QUANTITY),
        allocatable=field["allocatable"].integer(0, limits.QUANTITY),
        available=field["available"].integer(0, limits.QUANTITY),
    )


def _check_one_source_per_class(field: Field, host: Host) -> None:
    """Check that each resource class comes from just one of the host, its NUMA nodes and its devices."""
    classes_by_source = {
        "counted on the host": set(host.resources),
        "counted on NUMA nodes": {resource_class for node in host.numa for resource_class in node.totals},
        "offered by devices": {offer.resource_class for device in host.devices for offer in device.offers},
    }
    source_by_class: dict[str, str] = {}
    for source, classes in classes_by_source.items():
        for resource_class in sorted(classes):
            first_source = source_by_class.setdefault(resource_class, source)
            if first_source != source:
                raise field.error(
                    f"{resource_class} is both {first_source} and {source}. Keep one, or use two classes."
                )


_HOST_READERS: KeyReaders = {
    "traits": read_traits,
    "attributes": read_attributes,
    "resources": read_resources,
    "root": lambda field: field.choice(ROOTS),
    "machine": Field.text,
    "machine_aliases": lambda field: tuple(map(Field.text, field.items())),
    "unoffered": lambda field: tuple(map(Field.text, field.items(limits.UNOFFERED_DEVICES))),
    "managed": Field.boolean,
    "allocator": lambda field: field.choice(ALLOCATORS),
}
_NUMA_NODE_READERS: KeyReaders = {
    "resources": read_resources,
    "attributes": read_attributes,
    "cores": _read_cores,
    "distances": _read_distances,
    "zone": lambda field: tuple(map(_read_zone_resource, field.items())),
}
