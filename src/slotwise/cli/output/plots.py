"""Draws a simulation as sparklines and as SVG. Only numbers and policies' names go in, so none is escaped."""

from collections.abc import Iterator, Sequence

from slotwise.planning.simulation.results import SHARE_NAMES, SimulationRun

_BARS = " ▁▂▃▄▅▆▇█"
_ASCII_BARS = " .:-=+*#@"
_POLICY_STROKES = (
    'stroke="#0072b2"',
    'stroke="#d55e00" stroke-dasharray="6 3"',
    'stroke="#009e73" stroke-dasharray="2 2"',
    'stroke="#cc79a7" stroke-dasharray="8 2 2 2"',
)
# The picture has a panel for each share, one below the other. Each panel has a title, a plot and labels.
_PLOT_WIDTH = 640
_PLOT_HEIGHT = 150
_LEFT_MARGIN = 50
_TOP_MARGIN = 35
_PANEL_HEIGHT = 215
_LEGEND_ENTRY_WIDTH = 125
_AXIS_INTERVALS = 4
_AXIS_MAXIMA = (0.04, 0.2, 0.4)  # Each divides into intervals of a whole percent.


def sparkline(shares: Sequence[float], *, ascii_only: bool) -> str:
    """Return a bar for each share from 0 to 1. Only 0 is blank, so that a short burst still shows."""
    bars = _ASCII_BARS if ascii_only else _BARS
    highest_bar = len(bars) - 1
    return "".join(bars[max(round(share * highest_bar), 1) if share > 0 else 0] for share in shares)


def draw_svg(runs: Sequence[SimulationRun]) -> str:
    """Return a picture of each share of the devices over time, with a line for each run's policy."""
    view_box = f'viewBox="0 0 {_LEFT_MARGIN + _PLOT_WIDTH + 20} {len(SHARE_NAMES) * _PANEL_HEIGHT + 5}"'
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {view_box} font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for row, share_name in enumerate(SHARE_NAMES):
        elements += _draw_panel(runs, share_name, top=_TOP_MARGIN + row * _PANEL_HEIGHT)
    elements += _draw_legend(runs)
    return "\n".join([*elements, "</svg>\n"])


def _draw_legend(runs: Sequence[SimulationRun]) -> Iterator[str]:
    for index, (run, stroke) in enumerate(zip(runs, _POLICY_STROKES, strict=False)):
        x = _LEFT_MARGIN + _PLOT_WIDTH - _LEGEND_ENTRY_WIDTH * (len(runs) - index)
        yield f'<path d="M{x} 18h28" {stroke} stroke-width="2"/><text x="{x + 34}" y="22">{run.label}</text>'


def _draw_panel(runs: Sequence[SimulationRun], share_name: str, top: int) -> Iterator[str]:
    highest_share = max((getattr(sample, share_name) for run in runs for sample in run.samples), default=0)
    axis_maximum = next((maximum for maximum in _AXIS_MAXIMA if maximum >= highest_share), 1)
    title = f"Devices {share_name}"
    if not runs[0].samples:
        title += ": the fleet has none that the trace asks for"
    yield f'<text x="{_LEFT_MARGIN}" y="{top - 13}" font-weight="bold">{title}</text>'
    yield from _draw_axes(top, axis_maximum, runs[0].seconds)
    for run, stroke in zip(runs, _POLICY_STROKES, strict=False):
        points = []
        # Each sample is a mean over an equal part of the time, so it is drawn as a level step.
        for index, sample in enumerate(run.samples):
            y = top + _PLOT_HEIGHT * (1 - getattr(sample, share_name) / axis_maximum)
            for edge in (index, index + 1):
                points.append(f"{_LEFT_MARGIN + _PLOT_WIDTH * edge / len(run.samples):.1f},{y:.1f}")
        yield f'<polyline points="{" ".join(points)}" fill="none" {stroke} stroke-width="2"/>'


def _draw_axes(top: int, highest_share: float, duration_seconds: float) -> Iterator[str]:
    """Yield a panel's grid lines, with the labels of its shares and its times."""
    for tick in range(_AXIS_INTERVALS + 1):
        fraction = tick / _AXIS_INTERVALS
        y = top + _PLOT_HEIGHT * (1 - fraction)
        yield f'<path d="M{_LEFT_MARGIN} {y}h{_PLOT_WIDTH}" stroke="#ddd"/>'
        share = highest_share * fraction
        yield f'<text x="{_LEFT_MARGIN - 6}" y="{y + 4}" text-anchor="end">{share:.0%}</text>'
        x, seconds = _LEFT_MARGIN + _PLOT_WIDTH * fraction, duration_seconds * fraction
        label = f"{seconds / 3600:.1f} h" if duration_seconds > 2 * 3600 else f"{seconds:g} s"
        yield f'<text x="{x}" y="{top + _PLOT_HEIGHT + 17}" text-anchor="middle">{label}</text>'
