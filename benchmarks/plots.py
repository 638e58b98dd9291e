"""Milliseconds against the size of the fleet, as SVG. Both scales are logarithmic."""

from math import ceil, floor, log10

WIDTH, HEIGHT = 640, 340
LEFT, RIGHT, TOP, BOTTOM = 70, 500, 20, 300
COLOURS = ("#b4442c", "#8a5a00", "#6b4fbb", "#1f6fb5")


def against_size(sizes, lines):
    values = [value for line in lines.values() for value in line]
    low, high = floor(log10(min(values))), ceil(log10(max(values)))

    def x(size):
        return round(LEFT + (RIGHT - LEFT) * log10(size / sizes[0]) / (log10(sizes[-1] / sizes[0]) or 1))

    def y(value):
        return round(BOTTOM - (BOTTOM - TOP) * (log10(value) - low) / (high - low))

    parts = ["<title>Cost against fleet size</title>", '<rect width="100%" height="100%" fill="#fff"/>']
    for tick in (10**power for power in range(low, high + 1)):
        parts.append(f'<path d="M{LEFT} {y(tick)}H{RIGHT}" stroke="#ddd"/>')
        parts.append(f'<text x="{LEFT - 10}" y="{y(tick) + 4}" text-anchor="end">{tick:,g} ms</text>')
    for size in sizes:
        parts.append(f'<text x="{x(size)}" y="{BOTTOM + 24}" text-anchor="middle">{size:,} hosts</text>')
    for (name, line), colour in zip(lines.items(), COLOURS, strict=False):
        points = [(x(size), y(value)) for size, value in zip(sizes, line, strict=True)]
        path = " ".join(f"{across},{down}" for across, down in points)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += (f'<circle cx="{across}" cy="{down}" r="3" fill="{colour}"/>' for across, down in points)
        parts.append(f'<text x="{RIGHT + 12}" y="{points[-1][1] + 4}" fill="{colour}">{name}</text>')
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}"'
    return "\n".join([f'{opening} font-family="sans-serif" font-size="13">', *parts, "</svg>\n"])
