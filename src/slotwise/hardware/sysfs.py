"""Reading sysfs, where any file may be missing, unreadable or gone a moment later."""

import os
import re
from pathlib import Path, PurePosixPath

_LONGEST = 65536


def data(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_LONGEST)
    except OSError:
        return b""


def text(path: Path) -> str | None:
    """Some drivers pad their attributes with NUL bytes."""
    return data(path).replace(b"\0", b"").decode(errors="replace").strip() or None


def number(path: Path, base: int = 10) -> int | None:
    return integer(text(path), base)


def integer(digits: str | None, base: int = 10) -> int | None:
    try:
        return int(digits or "", base)
    except ValueError:
        return None


def link_parts(path: Path) -> tuple[str, ...]:
    """The link's text, never resolved: in a copied tree it may dangle."""
    try:
        return PurePosixPath(path.readlink()).parts
    except OSError:
        return ()


def link_name(path: Path) -> str | None:
    return next(reversed(link_parts(path)), None)


def names(folder: Path) -> list[str]:
    try:
        return sorted(entry.name for entry in folder.iterdir())
    except OSError:
        return []


def numbered(folder: Path, prefix: str) -> dict[int, Path]:
    """Entries such as node2 and node10, in the order of their numbers."""
    suffixes = (name.removeprefix(prefix) for name in names(folder) if name.startswith(prefix))
    return {n: folder / f"{prefix}{n}" for n in sorted(int(s) for s in suffixes if s.isdecimal())}


def device_nodes(folder: Path) -> list[str]:
    """Of all that is below a device, such as a USB stick's partitions."""
    described = (text(Path(own, "uevent")) or "" for own, _, files in os.walk(folder) if "dev" in files)
    return sorted(
        f"/dev/{name}" for own in described for name in re.findall(r"^DEVNAME=([\w/-]+)$", own, re.M)
    )
