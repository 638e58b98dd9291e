"""A config from its files: YAML, which may point at OpenStack's own, or one of those alone."""

from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from slotwise.agent.config import Config, read_config
from slotwise.documents.fields import Field
from slotwise.documents.syntax import LinedMapping, decode, parse_file
from slotwise.hardware import sysfs
from slotwise.openstack.ini import Ini, is_ini
from slotwise.openstack.sections import Sections, read_sections

Read = Callable[[Path], bytes]


def load_config(path: Path, source: str, read: Read) -> Config:
    data = read(path)
    own: list[tuple[str, str]] = []
    if is_ini(text := decode(data, source)):
        own.append((source, text))
    field = _own_section(Ini(own), source) if own else Field(parse_file(data, source), source)
    config = read_config(field)

    def named(key: str) -> list[Path]:
        return [path.parent / item.text() for item in field[key].items()]

    offered = _sections([*own, *texts_of(named("devices_from"), read)])
    novas = list(texts_of(named("exclude_from"), read))
    if novas and not any(is_ini(text) for _, text in novas):
        # It may be half written, and Nova's devices must not be offered meanwhile.
        raise field["exclude_from"].error(f"{novas[0][0]} has no section. Name Nova's config, or its folder.")
    return replace(
        config,
        name=config.name or (offered.host if offered else None),
        devices_from=offered,
        exclude_from=_sections(novas),
    )


def texts_of(paths: list[Path], read: Read) -> Iterator[tuple[str, str]]:
    """Each file's name and text. A folder stands for its *.conf, as with oslo.config's --config-dir."""
    for path in paths:
        inside = [path / name for name in sysfs.names(path) if name.endswith(".conf")]
        for file in inside or [path]:
            yield str(file), decode(read(file), str(file))


def _sections(files: list[tuple[str, str]]) -> Sections | None:
    return read_sections(Ini(files)) if files else None


def _own_section(ini: Ini, source: str) -> Field:
    """[slotwise] has the keys of a YAML config. A list has commas; anything deeper is written as in YAML."""
    found = LinedMapping()
    for option in (own for own in ini.options if own.section == "slotwise"):
        found.lines[option.key] = option.line
        if option.value.startswith(("{", "[")):
            found[option.key] = parse_file(b"\n" * (option.line - 1) + option.value.encode(), source)
        else:
            found[option.key] = option.words() if "," in option.value else option.value or None
    return Field(found, source)
