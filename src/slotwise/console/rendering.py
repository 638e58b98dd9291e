"""Renders the templates, and has the filters that they share. All values are escaped."""

from collections.abc import Mapping, Sequence
from datetime import datetime

import jinja2

from slotwise.console.request_context import ROWS
from slotwise.console.search import exactly, natural_order
from slotwise.console.urls import url
from slotwise.formats.times import format_duration
from slotwise.model.answers import Count
from slotwise.model.id_ranges import format_ranges
from slotwise.model.reasons import reason_text
from slotwise.model.summaries import describe_span, shown_states, summarise_request
from slotwise.scheduler.refusals.phrases import count_with_noun
from slotwise.views.fleet_totals import Offering


def display_order(ware: Offering) -> tuple[bool, str, str]:
    """Return a sort key that puts GPUs first, and numbers in order, so that 4Q comes before 12Q."""
    name = ware.type or ware.product or ""
    return "GPU" not in ware.resource_class, ware.resource_class, natural_order(name)


def _leading_classes(counts: Sequence[Count]) -> Sequence[Count]:
    """Choose the counts for a small box: those of GPUs, or where there are none, the first few."""
    return ([count for count in counts if "GPU" in count.resource_class] or counts)[:3]


def _short_class_name(resource_class: str) -> str:
    return {"SRIOV_NET_VF": "VF", "MEMORY_MB": "MB"}.get(resource_class, resource_class)


def _format_percent(fraction: float) -> str:
    """Round to a whole percentage, but so that only nothing reads 0%, and only all reads 100%."""
    return f"{fraction:.0%}" if fraction in (0, 1) else f"{min(max(fraction, 0.01), 0.99):.0%}"


def format_time(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("slotwise.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: "" if value is None else value,
)
_templates.globals.update(url=url, exactly=exactly, ROWS=ROWS)
_templates.filters.update(
    number="{:,}".format,
    percent=_format_percent,
    time=format_time,
    duration=format_duration,
    ranges=format_ranges,
    short_class=_short_class_name,
    leading_classes=_leading_classes,
    counted=count_with_noun,
    wanted=summarise_request,
    described_span=describe_span,
    prose=reason_text,
    shown_states=shown_states,
)


def render(template: str, values: Mapping[str, object]) -> str:
    return _templates.get_template(f"{template}.html").render(values)
