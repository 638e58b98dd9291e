"""Finds the host's own files, also from a container that shares its processes, as the chart's pod does."""

from contextlib import suppress
from pathlib import Path, PurePosixPath

from slotwise.hardware import sysfs

_MAX_LINKS = 40  # The kernel gives up after as many.


def locate_host_file(root: Path, path: str) -> Path:
    """Return where this process finds what the host calls `path`. It need not exist.

    The host's files are those of its first process. Links are followed here, since the kernel would
    resolve an absolute one, such as /var/run, among this process's own files.
    """
    host_root = root / "proc/1/root" if _is_reachable(root / "proc/1/root") else root
    resolved: list[str] = []
    remaining, links_followed = list(reversed(PurePosixPath(path).parts)), 0
    while remaining:
        part = remaining.pop()
        if part.startswith("/"):
            resolved.clear()
        elif part == "..":
            del resolved[-1:]
        elif links_followed < _MAX_LINKS and (
            target := sysfs.read_link_parts(host_root.joinpath(*resolved, part))
        ):
            links_followed += 1
            remaining += reversed(target)
        else:
            resolved.append(part)
    return host_root.joinpath(*resolved)


def host_file_exists(root: Path, path: str) -> bool:
    return _is_reachable(locate_host_file(root, path))


def node_exists(root: Path, node: str) -> bool:
    """Return whether a path under /dev exists. An agent always has the host's own /dev."""
    return _is_reachable(root / node.removeprefix("/"))


def _is_reachable(path: Path) -> bool:
    with suppress(OSError):
        return path.exists()
    return False
