"""Reports as HTML, for a notebook or as a page that stands alone."""

from __future__ import annotations

import linecache
import os
from collections.abc import Callable, Sequence
from xml.etree.ElementTree import Element, tostring

from jitfront.diagnostics.report.drawing import draw
from jitfront.diagnostics.report.findings import Findings
from jitfront.diagnostics.report.listing import Listing
from jitfront.diagnostics.report.markup import Anchors, add
from jitfront.diagnostics.report.style import STYLE
from jitfront.diagnostics.report.terminal import file_and_line, origin
from jitfront.diagnostics.report.timings import Timings, duration
from jitfront.ir.graph import Location


def fragment(reports: Sequence[Findings]) -> str:
    return _text(_fill(Element("div"), reports))


def document(reports: Sequence[Findings], whole: tuple[str, Timings] | None = None) -> bytes:
    """The `whole` is a profiled script, with its times."""
    html = Element("html", lang="en")
    head = add(html, "head")
    add(head, "meta", charset="utf-8")
    add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    add(head, "meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'")
    command = "profile" if reports[0].timings else "explain"
    add(head, "title", text=f"{', '.join(report.name for report in reports)}: jitfront {command}")
    _fill(add(html, "body", style="margin: 0"), reports, whole)
    return f"<!DOCTYPE html>\n{_text(html)}\n".encode()


def _text(element: Element) -> str:
    return tostring(element, encoding="unicode", method="html")


def _fill(root: Element, reports: Sequence[Findings], whole: tuple[str, Timings] | None = None) -> Element:
    root.set("class", "jitfront tex2jax_ignore mathjax_ignore")  # a notebook would take $...$ for mathematics
    add(root, "style").text = STYLE
    anchors = [Anchors(f"jf{os.urandom(4).hex()}", [x.file for x in report.listings]) for report in reports]
    if len(reports) > 1:
        contents = add(root, "nav")
        for report, names in zip(reports, anchors):
            link = add(contents, "a", text=f"{report.name} ", href=f"#{names.step('top')}")
            add(link, "small", text=report.headline())
    if whole:
        add(article := add(root, "article"), "h1", text=whole[0])
        _hottest(article, whole[1], file_and_line, _links(reports, anchors))
    for report, names in zip(reports, anchors):
        _report(add(root, "article", id=names.step("top")), report, names)
    return root


def _report(article: Element, findings: Findings, anchors: Anchors) -> None:
    add(add(article, "h1", text=f"{findings.name} "), "small", text=f"{findings.mode}: {findings.headline()}")
    for note in findings.notes:
        add(article, "p", "quiet", note)
    columns = add(article, "div", "columns")
    source, graph = add(columns, "div", "source"), add(columns, "div", "graph")
    if findings.timings:
        _hottest(source, findings.timings, findings.place, _links([findings], [anchors]))
    for listing in findings.listings:
        _listing(source, listing, findings.timings, anchors)
    add(add(graph, "h2", text="Graph "), "small", text="in program order; a line carries a result to its uses")
    draw(add(graph, "div", "drawing"), findings, anchors)
    if findings.kernels:
        _kernels(source, findings, anchors)
    facts = add(source, "div", "facts")
    for title, entries in findings.sections().items():
        add(section := add(facts, "section"), "h2", text=title)
        items = add(section, "ul")
        for entry in entries:
            add(items, "li", text=entry)
    _times(add(facts, "section"), findings.stages_title, findings.seconds)


def _links(reports: Sequence[Findings], anchors: Sequence[Anchors]) -> dict[Location, str]:
    """To each line that is listed, in the first report that has it."""
    listings = [(listing, names) for report, names in zip(reports, anchors) for listing in report.listings]
    places = ((Location(x.file, line.number), names) for x, names in reversed(listings) for line in x.lines)
    return {place: f"#{names.line(place)}" for place, names in places}


def _hottest(parent: Element, timings: Timings, place: Callable[[str, int], str], links: dict[Location, str]) -> None:
    add(add(parent, "h2", text="Hottest lines "), "small", text=f"of {timings.headline()}")
    for note in timings.notes:
        add(parent, "p", "quiet", note)
    rows = add(parent, "div", "hottest")
    for line in timings.hottest():
        _time(rows, line.seconds, timings)
        add(rows, "span", "share", f"{timings.share(line.seconds):.0%}")
        what = add(rows, "div")
        if line.place.file:
            link = {"href": links[line.place]} if line.place in links else {}
            add(what, "a" if link else "span", "where", place(*line.place), **link)
            add(what, "span", "excerpt", linecache.getline(*line.place).strip())
        for detail in line.details:
            add(what, "div", "quiet", detail)


def _time(parent: Element, seconds: float | None, timings: Timings) -> None:
    """With a bar behind it, for its share."""
    text, share = duration(seconds) if seconds else "", timings.share(seconds or 0)
    add(parent, "span", "time", text, style=f"--share: {share:.1%}")


def _listing(parent: Element, listing: Listing, timings: Timings | None, anchors: Anchors) -> None:
    add(add(parent, "h2", text=f"{listing.name} "), "small", text=origin(listing))
    rows = add(parent, "div", "listing timed" if timings else "listing")
    for line in listing.lines:
        row = add(rows, "div", f"line {line.status.lower()}", id=anchors.line(Location(listing.file, line.number)))
        add(row, "span", "number", str(line.number))
        if timings:
            _time(row, timings.lines.get(Location(listing.file, line.number)), timings)
        add(row, "span", "status", line.status)
        indent = len(line.text) - len(line.text.lstrip())
        content = add(row, "div", "content", style=f"--indent: {indent}ch")
        add(content, "span", "code", line.text)
        tags = add(content, "span", "tags")
        for tag in line.tags:
            link = add(tags, "a", "tag main" if tag.is_main else "tag", tag.text)
            if tag.kernel:
                link.set("href", f"#{anchors.step(f'kernel {tag.kernel}')}")
        for reason, hint in line.reasons.items():
            add(add(content, "div", "reason", f"{reason} "), "span", "quiet", hint)


def _kernels(parent: Element, findings: Findings, anchors: Anchors) -> None:
    add(add(parent, "h2", text="Kernels "), "small", text="? is a size that is known at run time")
    rows = add(parent, "div", "kernels timed" if findings.timings else "kernels")
    for number, kernel, text in findings.kernel_rows():
        place = Location(kernel.file, kernel.line)
        add(rows, "span", "name", str(number))
        if findings.timings:
            _time(rows, kernel.seconds, findings.timings)
        add(rows, "a", text=findings.place(*place), href=f"#{anchors.line(place)}")
        add(rows, "span", "how", kernel._how)
        add(rows, "span", "summary", text)


def _times(section: Element, title: str, seconds: dict[str, float]) -> None:
    add(add(section, "h2", text=f"{title} "), "small", text=f"{1e3 * sum(seconds.values()):.1f} ms")
    rows, longest = add(section, "div", "times"), max(seconds.values(), default=0) or 1
    for stage, time in seconds.items():
        add(rows, "span", text=stage)
        add(rows, "span", "number", f"{1e3 * time:.1f}")
        add(rows, "span", "bar", style=f"width: {100 * time / longest:.0f}%")
