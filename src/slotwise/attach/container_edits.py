"""What a CDI spec can add to a container, as far as version 0.5.0 of the specification has it.

A runtime rejects a whole spec for a field that it does not know, and Debian 12's podman knows no later one.
"""

from slotwise.model.base import Value


class CdiDeviceNode(Value, frozen=True, rename="camel"):
    """A node, whose type and numbers the runtime reads from the host when it creates the container."""

    path: str
    host_path: str | None = None


class CdiMount(Value, frozen=True, rename="camel"):
    host_path: str
    container_path: str
    options: tuple[str, ...] = ()
    type: str | None = None


class CdiHook(Value, frozen=True, rename="camel"):
    """A program that the runtime runs at the point in a container's life that `hook_name` names."""

    hook_name: str
    path: str
    args: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    timeout: int | None = None


class ContainerEdits(Value, frozen=True, rename="camel"):
    env: tuple[str, ...] = ()
    device_nodes: tuple[CdiDeviceNode, ...] = ()
    mounts: tuple[CdiMount, ...] = ()
    hooks: tuple[CdiHook, ...] = ()
