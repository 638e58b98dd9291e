"""Vendor and product names from the system's `pci.ids`, where there is one."""

import re
from functools import cache
from pathlib import Path

_PLACES = ("usr/share/hwdata/pci.ids", "usr/share/misc/pci.ids", "usr/share/pci.ids")


@cache
def product_names(root: Path, vendor_id: str | None, product_id: str | None) -> tuple[str | None, str | None]:
    vendor, products = _vendor(root, vendor_id) if vendor_id else (None, "")
    product = re.search(rf"^\t{product_id}  (.+)", products, re.MULTILINE)
    return vendor, product[1].strip() if product else None


@cache
def _vendor(root: Path, vendor_id: str) -> tuple[str | None, str]:
    found = re.search(rf"\n{vendor_id}  (.+)((?:\n[\t#].*)*)", _database(root))
    return (found[1].strip(), found[2]) if found else (None, "")


@cache
def _database(root: Path) -> str:
    """The names do not depend on the machine, so this one's file serves a copied tree too."""
    for path in (base / place for base in (root, Path("/")) for place in _PLACES):
        try:
            return "\n" + path.read_text(encoding="utf-8", errors="replace")
        except OSError:
            continue
    return ""
