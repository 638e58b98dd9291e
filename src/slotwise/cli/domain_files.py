"""Reads the libvirt domain that `attach --into` names, and puts the merged one in its place."""

import os
import stat
import tempfile
from pathlib import Path

from slotwise.assembly.option_files import display_name, read_bytes
from slotwise.cli.output.terminal import warn
from slotwise.formats.syntax import decode_text
from slotwise.model.domains import MAX_DOMAIN_BYTES
from slotwise.model.errors import BadInput


def read_domain_file(path: Path) -> str:
    return decode_text(read_bytes(path, MAX_DOMAIN_BYTES), display_name(path))


def is_regular_file(path: Path) -> bool:
    """Return whether a path can be written back to, as standard input and a pipe cannot."""
    return str(path) not in ("-", "/dev/stdin") and path.is_file()


def update_domain_file(path: Path, old_xml: str | None, new_xml: str) -> None:
    """Replace the file if the domain has changed, and say which it was."""
    if new_xml == old_xml:
        warn(f"{path} is up to date.")
    else:
        try:
            _replace_contents(path.resolve(), new_xml.encode())
        except OSError as error:
            raise BadInput(
                f"{path}: cannot be replaced: {error.strerror}. It is unchanged. "
                f"To print the merged domain instead, use: --into - < {path}"
            ) from None
        warn(f"Merged into {path}. Next: virsh define {path}")


def _replace_contents(path: Path, data: bytes) -> None:
    """Write all of the data or none of it, and keep the file's owner and mode."""
    with path.open("r+b") as original:  # This fails for a file that is meant to be read-only.
        status = os.fstat(original.fileno())
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as draft:
        try:
            draft.write(data)
            draft.flush()
            os.fchown(draft.fileno(), status.st_uid, status.st_gid)
            os.fchmod(draft.fileno(), stat.S_IMODE(status.st_mode))
            os.fsync(draft.fileno())
            Path(draft.name).replace(path)
        finally:
            Path(draft.name).unlink(missing_ok=True)
