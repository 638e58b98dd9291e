"""Keeps a set of JSON files current for container runtimes, in a folder that others may write to as well."""

from collections.abc import Mapping
from pathlib import Path


def write_file_set(folder: Path, prefix: str, contents_by_name: Mapping[str, bytes]) -> None:
    """Make the files PREFIX + NAME + .json hold these contents, and delete the others with that prefix."""
    wanted = {folder / f"{prefix}{name}.json": contents for name, contents in contents_by_name.items()}
    for path in folder.glob(f"{prefix}*.json"):
        if path not in wanted:
            path.unlink()
    for path, contents in wanted.items():
        if not path.exists() or path.read_bytes() != contents:
            folder.mkdir(parents=True, exist_ok=True)
            # Runtimes watch the folder, and must never read half a file.
            draft = folder / f".{prefix}draft"
            draft.write_bytes(contents)
            draft.chmod(0o644)  # Its reader may not be root.
            draft.replace(path)
