"""Reads a project's quota, or the default one."""

from slotwise.formats.fields import Field
from slotwise.formats.names import read_class
from slotwise.formats.networks import read_allowance
from slotwise.formats.times import read_duration
from slotwise.model import limits
from slotwise.model.quotas import DefaultQuota, Quota, format_resource_key, parse_resource_key

_LARGEST_LIMIT = 2**53  # JavaScript cannot hold every whole number above this.


def read_quota(field: Field) -> Quota:
    """Read a quota, whose limits are keyed by `CLASS` or `CLASS:TYPE`. The class may be in any case."""
    field.allow_only_keys(*Quota.__struct_fields__)
    limit_by_key: dict[str, int] = {}
    for key_field, limit in field["limits"].entries():
        class_text, unit_type = parse_resource_key(key_field.text())
        resource_class = read_class(Field(class_text, field.source, field, "limits"))
        key = format_resource_key((resource_class, unit_type))
        if key in limit_by_key:
            raise key_field.error(f"{key} is listed twice. Keep one.")
        limit_by_key[key] = read_limit(limit)
    priority = field["priority"].integer(0, limits.PRIORITY, default=0)
    allowance = read_allowance(field["allowance"]) if field["allowance"] else None
    options = field.read_optional({"max_duration": read_duration, "exempt": Field.boolean})
    return Quota(dict(sorted(limit_by_key.items())), priority, allowance, **options)


def read_limit(field: Field) -> int:
    return field.integer(0, _LARGEST_LIMIT)


def read_default_quota(field: Field) -> Quota:
    return read_quota(field.allow_only_keys(*DefaultQuota.__struct_fields__))
