"""Draws speed-ups as an SVG chart, a row per program, on a logarithmic axis."""

import math
from html import escape

ROW, LEFT, TOP, WIDTH = 15, 190, 50, 560
OURS, THEIRS = "#1f77b4", "#d95f02"


def draw(rows):
    """`rows` maps a name to jitfront's speed-up and the fastest peer's."""
    decades = math.ceil(math.log10(max(max(pair) for pair in rows.values())))
    height = TOP + ROW * len(rows) + 10

    def x(speedup):
        return round(LEFT + WIDTH * math.log10(2 * max(speedup, 0.5)) / math.log10(2 * 10**decades), 1)

    def dot(across, down, colour):
        return f'<circle cx="{across}" cy="{down}" r="4" fill="{colour}"/>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {LEFT + WIDTH + 30} {height}" font-family="sans-serif"'
        ' font-size="11"><title>Speed-up over NumPy, per kernel</title><rect width="100%" height="100%" fill="white"/>',
        f'{dot(LEFT, 14, OURS)}<text x="{LEFT + 9}" y="18">jitfront, unedited code</text>',
        f'{dot(LEFT + 170, 14, THEIRS)}<text x="{LEFT + 179}" y="18">the fastest of NumPy and the three ports</text>',
    ]
    for tick in (10**decade for decade in range(decades + 1)):
        parts.append(f'<path d="M{x(tick)} {TOP - 8}V{height - 10}" stroke="#ccc"/>')
        parts.append(f'<text x="{x(tick)}" y="{TOP - 12}" text-anchor="middle">{tick}x{" NumPy" * (tick == 1)}</text>')
    for place, (name, (ours, theirs)) in enumerate(sorted(rows.items(), key=lambda row: row[1][1] / row[1][0])):
        y = TOP + ROW * place
        parts.append(
            f'<text x="{LEFT - 10}" y="{y + 4}" text-anchor="end">{escape(name)}</text>'
            f'<path d="M{x(theirs)} {y}H{x(ours)}" stroke="{OURS if ours > theirs else THEIRS}" stroke-opacity="0.4"/>'
            f"{dot(x(theirs), y, THEIRS)}{dot(x(ours), y, OURS)}"
        )
    return "\n".join([*parts, "</svg>\n"])
