"""Builds HTML and SVG as a tree, so that the user's text can only ever be text."""

from __future__ import annotations

from xml.etree.ElementTree import Element, SubElement

from jitfront.diagnostics.report.terminal import printable
from jitfront.ir.graph import Location


def add(parent: Element, tag: str, classes: str = "", text: str = "", **attributes: object) -> Element:
    named = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    element = SubElement(parent, tag, named | ({"class": classes} if classes else {}))
    element.text = printable(text)
    return element


class Anchors:
    """Names for the lines and kernels of one report. A notebook may show many reports on a page."""

    def __init__(self, prefix: str, files: list[str]) -> None:
        self._prefix, self._files = prefix, files

    def line(self, place: Location) -> str:
        return f"{self._prefix}-{self._files.index(place.file) if place.file in self._files else 'x'}-{place.line}"

    def step(self, title: str) -> str:
        return f"{self._prefix}-{title.replace(' ', '-')}"
