"""Pictures of a simulation. Only numbers and policies' names go into them."""

from collections.abc import Iterator, Sequence

from slotwise.commands.simulation import Run

_BARS = " ▁▂▃▄▅▆▇█"
_STROKES = ('stroke="#0072b2"', 'stroke="#d55e00" stroke-dasharray="6 3"')
_WIDTH, _HEIGHT, _LEFT, _PANEL = 640, 150, 50, 215


def sparkline(shares: Sequence[float]) -> str:
    return "".join(_BARS[round(share * (len(_BARS) - 1))] for share in shares)


def svg(runs: Sequence[Run]) -> str:
    parts = [
        part
        for row, what in enumerate(("allocated", "stranded"))
        for part in _panel(runs, what, 35 + row * _PANEL)
    ]
    for number, (run, stroke) in enumerate(zip(runs, _STROKES, strict=False)):
        x = _LEFT + _WIDTH - 100 * (len(runs) - number)
        parts.append(
            f'<path d="M{x} 18h28" {stroke} stroke-width="2"/><text x="{x + 34}" y="22">{run.policy}</text>'
        )
    size = f'viewBox="0 0 {_LEFT + _WIDTH + 20} {2 * _PANEL + 5}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])


def _panel(runs: Sequence[Run], what: str, top: int) -> Iterator[str]:
    times = [own.at for own in runs[0].samples]
    first, span = times[0], max(times[-1] - times[0], 1)
    highest = max(getattr(own, what) for run in runs for own in run.samples)
    scale = next(own for own in (0.04, 0.2, 0.4, 1) if own >= highest)
    yield f'<text x="{_LEFT}" y="{top - 13}" font-weight="bold">Devices {what}</text>'
    for tick in range(5):
        y = top + _HEIGHT * (1 - tick / 4)
        yield f'<path d="M{_LEFT} {y}h{_WIDTH}" stroke="#ddd"/>'
        yield f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{scale * tick / 4:.0%}</text>'
        x, seconds = _LEFT + _WIDTH * tick / 4, first + span * tick / 4
        label = f"{seconds / 3600:.1f} h" if span > 7200 else f"{seconds:.0f} s"
        yield f'<text x="{x}" y="{top + _HEIGHT + 17}" text-anchor="middle">{label}</text>'
    for run, stroke in zip(runs, _STROKES, strict=False):
        points = (
            (_LEFT + _WIDTH * (own.at - first) / span, top + _HEIGHT * (1 - getattr(own, what) / scale))
            for own in run.samples
        )
        joined = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        yield f'<polyline points="{joined}" fill="none" {stroke} stroke-width="2"/>'
