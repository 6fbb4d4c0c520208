"""Draws the graph as SVG: steps from top to bottom in their loops, and at the left a rail for each one's result.

Unlike a free layout, this stays as readable for two hundred steps as for five.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from jitfront.diagnostics.report.findings import Findings
from jitfront.diagnostics.report.markup import Anchors, add
from jitfront.diagnostics.report.steps import GraphStep
from jitfront.diagnostics.report.timings import duration

_WIDTH = 480
_ROW, _PADDING, _GAP, _INSET = 16, 5, 7, 9
_RAIL, _ALL_RAILS = 9, 110
_CHARACTER = 6.7  # the width of one in the drawing's font
_COLOURS = 5


class _Box(NamedTuple):
    step: GraphStep
    depth: int
    top: int
    height: int

    @property
    def inlet(self) -> int:
        return self.top + 6

    @property
    def outlet(self) -> int:
        return self.top + self.height - 6


def draw(parent: Element, findings: Findings, anchors: Anchors) -> None:
    boxes: dict[GraphStep, _Box] = {}
    height = _stack(_inputs_when_needed(findings.steps), 0, 1, boxes)
    readers = _readers(boxes)
    rails = _rails(boxes, readers)
    count = max(rails.values(), default=-1) + 1
    spacing = min(_RAIL, _ALL_RAILS / max(count, 1))
    margin = round(count * spacing) + 12 if count else 1
    deepest = max((box.depth for box in boxes.values()), default=0)
    width = max(_WIDTH, margin + 2 * _INSET * deepest + 280)
    area = f"0 0 {width} {height}"
    svg = add(parent, "svg", viewBox=area, width=width, role="group", aria_label="The compiled graph")
    groups = {step: add(svg, "g", f"step {step.kind}" + (" frame" if step.inner else "")) for step in boxes}
    for step, box in boxes.items():
        left, right = margin + _INSET * box.depth, width - 1 - _INSET // 2 * box.depth
        _draw_box(groups[step], box, left, right, findings, anchors)
    for number, (step, rail) in enumerate(rails.items()):
        x, start = round(margin - 12 - rail * spacing + spacing / 2), boxes[step]
        path = f"M{margin + _INSET * start.depth} {start.outlet}H{x + 4}q-4 0 -4 4"
        for box in readers[step]:
            y = _arrival(box, rail, [rails[source] for source in box.step.inputs if source in rails])
            path += f"V{y - 4}q0 4 4 4H{margin + _INSET * box.depth}m-4 -2.5l4 2.5l-4 2.5M{x} {y - 4}"
        add(groups[step], "path", f"rail c{number % _COLOURS}", d=path)


def _arrival(box: _Box, rail: int, all_rails: Sequence[int]) -> int:
    """Lines arrive one below another, the nearest rail's first."""
    apart = min(6, (box.outlet - box.inlet - 3) / len(all_rails))
    return box.inlet + round(apart * sorted(all_rails).index(rail))


def _inputs_when_needed(steps: Sequence[GraphStep]) -> list[GraphStep]:
    """Each just before its first use, which keeps its rail short."""
    waiting = [step for step in steps if step.kind == "input"]
    ordered: list[GraphStep] = []
    for step in steps:
        if step.kind != "input":
            used = {source for inner in step.walk() for source in inner.inputs}
            ordered += [*(x for x in waiting if x in used), step]
            waiting = [x for x in waiting if x not in used]
    return waiting + ordered


def _stack(steps: Sequence[GraphStep], depth: int, top: int, boxes: dict[GraphStep, _Box]) -> int:
    for step in steps:
        boxes[step] = _Box(step, depth, top, 0)  # before those inside it
        bottom = top + 2 * _PADDING + _ROW * (2 if step.detail and step.kind != "input" else 1)
        bottom = _stack(step.inner, depth + 1, bottom, boxes)
        boxes[step] = _Box(step, depth, top, bottom - top)
        top = bottom + _GAP
    return top


def _readers(boxes: dict[GraphStep, _Box]) -> dict[GraphStep, list[_Box]]:
    readers: dict[GraphStep, list[_Box]] = {step: [] for step in boxes}
    for step, box in boxes.items():
        for source in step.inputs:
            if source in boxes and boxes[source].top < box.top:
                readers[source].append(box)
    return {step: found for step, found in readers.items() if found}


def _rails(boxes: dict[GraphStep, _Box], readers: dict[GraphStep, list[_Box]]) -> dict[GraphStep, int]:
    """Short rails lie nearest to the boxes, so that few lines cross."""
    spans = {step: (boxes[step].outlet, found[-1].outlet - 1) for step, found in readers.items()}
    rails: dict[GraphStep, int] = {}
    for step in sorted(spans, key=lambda step: spans[step][1] - spans[step][0]):
        start, end = spans[step]
        taken = {rail for other, rail in rails.items() if spans[other][0] <= end and start <= spans[other][1]}
        rails[step] = next(rail for rail in itertools.count() if rail not in taken)
    return {step: rails[step] for step in spans}


def _draw_box(group: Element, box: _Box, left: int, right: int, findings: Findings, anchors: Anchors) -> None:
    step, baseline, room = box.step, box.top + _PADDING + 12, int((right - left - 16) / _CHARACTER)
    place = findings.place(*step.place) if step.place else ""
    link = add(group, "a", href=f"#{anchors.line(step.place)}") if step.place else group
    add(link, "title", text=", ".join(filter(None, (step.title, place, step.detail, step.how))))
    shape = add(link, "rect", x=left, y=box.top, width=right - left, height=box.height, rx=5)
    if step.kind == "kernel":
        shape.set("id", anchors.step(step.title))
    time = f"{duration(step.seconds)}, " if step.seconds else ""
    aside = _cut(step.detail if step.kind == "input" else time + place, room // 2)
    title = _cut(step.title, room - len(aside) - 1)
    heading = add(link, "text", x=left + 8, y=baseline)
    add(heading, "tspan", "name", title)
    add(heading, "tspan", "how", _cut(step.how, room - len(aside) - len(title) - 2), dx=7)
    add(link, "text", "quiet", aside, x=right - 8, y=baseline, text_anchor="end")
    if step.detail and step.kind != "input":
        add(link, "text", "", _cut(step.detail, room), x=left + 8, y=baseline + _ROW)


def _cut(text: str, room: int) -> str:
    return text if len(text) <= room else text[: max(room - 1, 0)] + "…"
