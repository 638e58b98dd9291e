"""Kubernetes' objects, with only the fields that are read or written here."""

from typing import Any, ClassVar, TypeVar

import msgspec

from slotwise.model.base import Value

DRIVER = "slotwise.local"
PCI_ADDRESS = "resource.kubernetes.io/pciBusID"
PCIE_ROOT = "resource.kubernetes.io/pcieRoot"


class Fields(Value, frozen=True, rename="camel"):
    pass


class Meta(Fields, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    owner_references: tuple[dict[str, Any], ...] = ()


class Object(Fields, frozen=True):
    API: ClassVar[str]
    PLURAL: ClassVar[str]
    metadata: Meta = Meta()


T = TypeVar("T", bound=Object)


class Node(Object, frozen=True):
    API, PLURAL = "v1", "nodes"


class Requirements(Fields, frozen=True):
    requests: dict[str, str] = {}


class Container(Fields, frozen=True):
    name: str
    resources: Requirements = Requirements()


class PodSpec(Fields, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()


class PodStatus(Fields, frozen=True):
    phase: str = ""
    qos_class: str = ""


class Pod(Object, frozen=True):
    API, PLURAL = "v1", "pods"
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class Counter(Fields, frozen=True):
    value: str


class CounterSet(Fields, frozen=True):
    name: str
    counters: dict[str, Counter] = {}


class Consumption(Fields, frozen=True):
    counter_set: str
    counters: dict[str, Counter] = {}


class SliceDevice(Fields, frozen=True):
    """Each attribute is a mapping of its type, such as `int`, to its value."""

    name: str
    attributes: dict[str, dict[str, Any]] = {}
    consumes_counters: tuple[Consumption, ...] = ()


class Pool(Fields, frozen=True):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 0


class SliceSpec(Fields, frozen=True):
    driver: str = ""
    node_name: str = ""
    pool: Pool = Pool()
    devices: tuple[SliceDevice, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()


class ResourceSlice(Object, frozen=True):
    API, PLURAL = "resource.k8s.io/v1", "resourceslices"
    spec: SliceSpec = SliceSpec()


class Result(Fields, frozen=True):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False


class Opaque(Fields, frozen=True):
    driver: str = ""
    parameters: Any = None


class Configuration(Fields, frozen=True):
    requests: tuple[str, ...] = ()
    opaque: Opaque = Opaque()


class Allocated(Fields, frozen=True):
    results: tuple[Result, ...] = ()
    config: tuple[Configuration, ...] = ()


class Allocation(Fields, frozen=True):
    devices: Allocated = Allocated()


class ClaimStatus(Fields, frozen=True):
    allocation: Allocation | None = None


class ResourceClaim(Object, frozen=True):
    API, PLURAL = "resource.k8s.io/v1", "resourceclaims"
    status: ClaimStatus = ClaimStatus()


class Attribute(Fields, frozen=True):
    name: str
    value: str


class Cost(Fields, frozen=True):
    name: str
    value: int


class Amounts(Fields, frozen=True):
    name: str
    capacity: str | int
    allocatable: str | int
    available: str | int


class Zone(Fields, frozen=True):
    name: str
    type: str
    costs: tuple[Cost, ...] = ()
    resources: tuple[Amounts, ...] = ()


class NodeResourceTopology(Object, frozen=True):
    API, PLURAL = "topology.node.k8s.io/v1alpha2", "noderesourcetopologies"
    topology_policies: tuple[str, ...] = ()
    attributes: tuple[Attribute, ...] = ()
    zones: tuple[Zone, ...] = ()


def decoded(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    """Go writes some empty lists and maps as null."""

    def pruned(value: object) -> object:
        if isinstance(value, dict):
            return {key: pruned(own) for key, own in value.items() if own is not None}
        return list(map(pruned, value)) if isinstance(value, list) else value

    return msgspec.convert(pruned(msgspec.json.decode(data)), kind)


def manifest(own: Object) -> dict[str, Any]:
    return {"apiVersion": own.API, "kind": type(own).__name__, **msgspec.to_builtins(own)}


def owned_by(node: Node, name: str) -> Meta:
    """So that Kubernetes' garbage collector deletes the object when its Node goes."""
    owner = {"apiVersion": "v1", "kind": "Node", "name": node.metadata.name, "uid": node.metadata.uid}
    return Meta(name, owner_references=(owner | {"controller": True},))
