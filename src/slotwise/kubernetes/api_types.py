"""The objects of Kubernetes' API, with only the fields that Slotwise reads or writes."""

from typing import Any, ClassVar, TypeVar

import msgspec

from slotwise.model.base import Value

DRIVER_NAME = "slotwise.local"
# Every DRA driver publishes these attributes under the same names.
PCI_ADDRESS_ATTRIBUTE = "resource.kubernetes.io/pciBusID"
PCIE_ROOT_ATTRIBUTE = "resource.kubernetes.io/pcieRoot"


class CamelCaseValue(Value, frozen=True, rename="camel"):
    """A value whose fields are spelt in camelCase on the wire."""


class ObjectMeta(CamelCaseValue, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    owner_references: tuple[dict[str, Any], ...] = ()


class KubernetesObject(CamelCaseValue, frozen=True):
    """An object that the API server stores. `PLURAL` names its kind in URLs."""

    API_VERSION: ClassVar[str]
    KIND: ClassVar[str]
    PLURAL: ClassVar[str]
    metadata: ObjectMeta = ObjectMeta()


ObjectT = TypeVar("ObjectT", bound=KubernetesObject)


class KubernetesNode(KubernetesObject, frozen=True):
    API_VERSION, KIND, PLURAL = "v1", "Node", "nodes"


class ResourceRequirements(CamelCaseValue, frozen=True):
    requests: dict[str, str] = {}


class Container(CamelCaseValue, frozen=True):
    name: str
    resources: ResourceRequirements = ResourceRequirements()


class PodSpec(CamelCaseValue, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()


class PodStatus(CamelCaseValue, frozen=True):
    phase: str = ""
    qos_class: str = ""


class Pod(KubernetesObject, frozen=True):
    API_VERSION, KIND, PLURAL = "v1", "Pod", "pods"
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class SharedCounter(CamelCaseValue, frozen=True):
    value: str


class CounterSet(CamelCaseValue, frozen=True):
    name: str
    counters: dict[str, SharedCounter] = {}


class CounterConsumption(CamelCaseValue, frozen=True):
    counter_set: str
    counters: dict[str, SharedCounter] = {}


class SliceDevice(CamelCaseValue, frozen=True):
    """A device of a ResourceSlice. Each attribute maps its type, such as `int`, to its value."""

    name: str
    attributes: dict[str, dict[str, Any]] = {}
    consumes_counters: tuple[CounterConsumption, ...] = ()


class ResourcePool(CamelCaseValue, frozen=True):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 0


class SliceSpec(CamelCaseValue, frozen=True):
    driver: str = ""
    node_name: str = ""
    pool: ResourcePool = ResourcePool()
    devices: tuple[SliceDevice, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()


class ResourceSlice(KubernetesObject, frozen=True):
    API_VERSION, KIND, PLURAL = "resource.k8s.io/v1", "ResourceSlice", "resourceslices"
    spec: SliceSpec = SliceSpec()


class AllocatedDevice(CamelCaseValue, frozen=True):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False


class OpaqueConfig(CamelCaseValue, frozen=True):
    driver: str = ""
    parameters: Any = None


class DeviceConfig(CamelCaseValue, frozen=True):
    requests: tuple[str, ...] = ()
    opaque: OpaqueConfig = OpaqueConfig()


class DeviceAllocation(CamelCaseValue, frozen=True):
    results: tuple[AllocatedDevice, ...] = ()
    config: tuple[DeviceConfig, ...] = ()


class AllocationResult(CamelCaseValue, frozen=True):
    devices: DeviceAllocation = DeviceAllocation()


class DraClaimStatus(CamelCaseValue, frozen=True):
    allocation: AllocationResult | None = None


class DraClaimMeta(ObjectMeta, frozen=True):
    annotations: dict[str, str] = {}


class DraClaim(KubernetesObject, frozen=True):
    API_VERSION, KIND, PLURAL = "resource.k8s.io/v1", "ResourceClaim", "resourceclaims"
    metadata: DraClaimMeta = DraClaimMeta()
    status: DraClaimStatus = DraClaimStatus()


class TopologyAttribute(CamelCaseValue, frozen=True):
    name: str
    value: str


class ZoneCost(CamelCaseValue, frozen=True):
    name: str
    value: int


class ZoneAmounts(CamelCaseValue, frozen=True):
    name: str
    capacity: str | int
    allocatable: str | int
    available: str | int


class TopologyZone(CamelCaseValue, frozen=True):
    name: str
    type: str
    costs: tuple[ZoneCost, ...] = ()
    resources: tuple[ZoneAmounts, ...] = ()


class NodeResourceTopology(KubernetesObject, frozen=True):
    API_VERSION, KIND, PLURAL = (
        "topology.node.k8s.io/v1alpha2",
        "NodeResourceTopology",
        "noderesourcetopologies",
    )
    topology_policies: tuple[str, ...] = ()
    attributes: tuple[TopologyAttribute, ...] = ()
    zones: tuple[TopologyZone, ...] = ()


def decode_object(data: bytes | msgspec.Raw, kind: type[ObjectT]) -> ObjectT:
    """Decode an object's JSON. A null counts as absent, since Go writes some empty lists and maps so."""
    return msgspec.convert(_without_nulls(msgspec.json.decode(data)), kind)


def to_manifest(api_object: KubernetesObject) -> dict[str, Any]:
    """Return the object as the API server takes it."""
    return {"apiVersion": api_object.API_VERSION, "kind": api_object.KIND, **msgspec.to_builtins(api_object)}


def metadata_owned_by(node: KubernetesNode, name: str) -> ObjectMeta:
    """Return the metadata of an object that Kubernetes' garbage collector deletes when the Node goes."""
    owner = {"apiVersion": "v1", "kind": "Node", "name": node.metadata.name, "uid": node.metadata.uid}
    return ObjectMeta(name, owner_references=(owner | {"controller": True},))


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_nulls(member) for key, member in value.items() if member is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
