"""The kubelet's gRPC protocols: the messages and fields that are used here, by their published numbers."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    "string": _Field.TYPE_STRING,
    "bool": _Field.TYPE_BOOL,
    "int64": _Field.TYPE_INT64,
    "uint64": _Field.TYPE_UINT64,
}


class Protocol:
    """Its attributes are its message classes.

    A message is given as {number: "type name"}. `[]type` is repeated, and `{}type` is a map with text keys.
    """

    def __init__(self, package: str, service: str, **messages: dict[int, str]) -> None:
        self.service = f"{package}.{service}"
        self.file = descriptor_pb2.FileDescriptorProto(name=package, package=package, syntax="proto3")
        for name, fields in messages.items():
            message = self.file.message_type.add(name=name)
            for number, words in fields.items():
                self._add(message, number, *words.split())
        pool = descriptor_pool.DescriptorPool()
        pool.Add(self.file)
        self._classes = message_factory.GetMessageClassesForFiles([package], pool)

    def __getattr__(self, name: str) -> Any:
        try:
            return self._classes[f"{self.file.package}.{name}"]
        except KeyError:
            raise AttributeError(name) from None

    def _add(self, message: descriptor_pb2.DescriptorProto, number: int, kind: str, name: str) -> None:
        label = _Field.LABEL_REPEATED if kind.startswith(("[]", "{}")) else _Field.LABEL_OPTIONAL
        if kind.startswith("{}"):
            entry = message.nested_type.add(name=f"{name.title()}Entry", options={"map_entry": True})
            self._add(entry, 1, "string", "key")
            self._add(entry, 2, kind[2:], "value")
            kind = f"{message.name}.{entry.name}"
        kind = kind.removeprefix("[]")
        field = message.field.add(name=name, number=number, label=label)
        field.type = _SCALARS.get(kind, _Field.TYPE_MESSAGE)
        if kind not in _SCALARS:
            field.type_name = f".{self.file.package}.{kind}"


REGISTRATION = Protocol(
    "pluginregistration",
    "Registration",
    InfoRequest={},
    PluginInfo={1: "string type", 2: "string name", 3: "string endpoint", 4: "[]string supported_versions"},
    RegistrationStatus={1: "bool plugin_registered", 2: "string error"},
    RegistrationStatusResponse={},
)

DRA = Protocol(
    "k8s.io.kubelet.pkg.apis.dra.v1",
    "DRAPlugin",
    Claim={1: "string namespace", 2: "string uid", 3: "string name"},
    Device={
        1: "[]string request_names",
        2: "string pool_name",
        3: "string device_name",
        4: "[]string cdi_device_ids",
    },
    NodePrepareResourcesRequest={1: "[]Claim claims"},
    NodePrepareResourceResponse={1: "[]Device devices", 2: "string error"},
    NodePrepareResourcesResponse={1: "{}NodePrepareResourceResponse claims"},
    NodeUnprepareResourcesRequest={1: "[]Claim claims"},
    NodeUnprepareResourceResponse={1: "string error"},
    NodeUnprepareResourcesResponse={1: "{}NodeUnprepareResourceResponse claims"},
)

POD_RESOURCES = Protocol(
    "v1",
    "PodResourcesLister",
    NUMANode={1: "int64 ID"},
    TopologyInfo={1: "[]NUMANode nodes"},
    ContainerDevices={1: "string resource_name", 2: "[]string device_ids", 3: "TopologyInfo topology"},
    ContainerMemory={1: "string memory_type", 2: "uint64 size", 3: "TopologyInfo topology"},
    ClaimResource={2: "string driver_name", 3: "string pool_name", 4: "string device_name"},
    DynamicResource={4: "[]ClaimResource claim_resources"},
    ContainerResources={
        1: "string name",
        2: "[]ContainerDevices devices",
        3: "[]int64 cpu_ids",
        4: "[]ContainerMemory memory",
        5: "[]DynamicResource dynamic_resources",
    },
    PodResources={
        1: "string name",
        2: "string namespace",
        3: "[]ContainerResources containers",
        4: "[]int64 cpu_ids",
        5: "[]ContainerMemory memory",
    },
    ListPodResourcesRequest={},
    ListPodResourcesResponse={1: "[]PodResources pod_resources"},
    AllocatableResourcesRequest={},
    AllocatableResourcesResponse={
        1: "[]ContainerDevices devices",
        2: "[]int64 cpu_ids",
        3: "[]ContainerMemory memory",
    },
)
