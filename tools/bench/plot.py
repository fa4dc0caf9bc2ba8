"""A chart of ratios, as SVG."""

import math
from xml.sax.saxutils import escape

COLOURS = ["#1f6fb2", "#e0a040", "#5a9e6f"]
WIDTH, RIGHT, TOP, BOTTOM = 680, 40, 56, 28
BAR, GAP, LETTER = 10, 7, 7


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}" fill="{colour}"/>'


def bar_chart(title: str, groups: dict[str, dict[str, float]]) -> str:
    """A group of horizontal bars for each label, with one bar for each series. The line at 1 is dark."""
    series = list(next(iter(groups.values())))
    pitch = len(series) * BAR + GAP
    height = TOP + len(groups) * pitch + BOTTOM
    largest = math.ceil(max(max(bars.values()) for bars in groups.values()))
    left = LETTER * (max(map(len, groups)) + 2)
    unit = (WIDTH - left - RIGHT) / largest

    shapes = [box(0, 0, WIDTH, height, "white"), text(left, 20, title, 'font-weight="bold"')]
    for i, name in enumerate(series):
        shapes += [box(left + 90 * i, 30, BAR, BAR, COLOURS[i]), text(left + 90 * i + 15, 39, name)]
    for tick in range(largest + 1):
        shapes.append(box(left + tick * unit, TOP - GAP, 1, len(groups) * pitch + GAP, "#444" if tick == 1 else "#ddd"))
        shapes.append(text(left + tick * unit, height - 12, str(tick), 'text-anchor="middle"'))
    for row, (label, bars) in enumerate(groups.items()):
        top = TOP + row * pitch
        shapes.append(text(left - 8, top + pitch / 2, label, 'text-anchor="end"'))
        for i, ratio in enumerate(bars.values()):
            shapes.append(box(left, top + i * BAR, ratio * unit, BAR - 1, COLOURS[i]))
            shapes.append(text(left + ratio * unit + 4, top + i * BAR + 8, f"{ratio:.2f}", 'font-size="9"'))
    frame = f'xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
    return "\n".join([f'<svg {frame} font-family="sans-serif" font-size="12">', *shapes, "</svg>\n"])
