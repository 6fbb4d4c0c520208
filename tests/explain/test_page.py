"""A report as HTML, also in a real browser."""

import html
import json
import os
import re
import runpy
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

from jitfront import explain, profile
from jitfront.diagnostics.report.timings import duration

TEXT = """</script></style></svg><img src=x onerror="document.title='run'"> &amp; <b>'"""
SOURCE = f"""import numpy as np
def f(a, table):
    # {TEXT}
    for _ in range(20):
        a = a / table[{TEXT!r}].sum() + a.max()
    return np.i0(a) + 1
"""

# A frame takes the colour scheme of its element, so one start of the browser sees them all.
HARNESS = """<!DOCTYPE html><body>%s<pre id="out"></pre><script>
onload = () => out.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  const style = element => frame.contentWindow.getComputedStyle(element), box = x => x.getBoundingClientRect();
  const behind = x => (c => c == "rgba(0, 0, 0, 0)" ? behind(x.parentElement) : c)(style(x).backgroundColor);
  const shape = text => text.closest("g").querySelector("rect");
  return {
    title: page.title,
    code: all(".code").map(x => x.textContent),
    foreign: all("script, img, b, link, [src]").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    dead: all("a[href]").map(x => x.getAttribute("href").slice(1)).filter(x => !page.getElementById(x)),
    kernels: all("svg .kernel rect").filter(x => box(x).width > 100).length,
    rails: all(".rail").filter(x => x.getTotalLength() > 10).length,
    spilt: all("svg text").filter(x => box(x).right > box(shape(x)).right).map(x => x.textContent),
    times: all(".line .time").map(x => x.textContent).filter(x => x),
    kernel_times: all(".kernels .time").length,
    clipped: all(".time").filter(x => x.scrollWidth > x.clientWidth).length,
    paper: behind(page.querySelector("h1")),
    colours: [
      ...all("h1, small, li, .code, .status, .tag, .reason, .quiet:not(text)").map(x => [style(x).color, behind(x)]),
      ...all(".share, .where, .excerpt").map(x => [style(x).color, behind(x)]),
      ...all(".time").map(x => [style(x).color, style(x).backgroundImage.match(/rgb\\(.*?\\)/)[0]]),
      ...all(".step:not(.frame) :is(text, tspan)").map(x => [style(x).fill, style(shape(x)).fill]),
    ],
  };
}));
</script>"""


@pytest.fixture(scope="module")
def function(tmp_path_factory):
    (file := tmp_path_factory.mktemp("page") / "<b>&\"'.py").write_text(SOURCE)
    return runpy.run_path(str(file))["f"]


@pytest.fixture(scope="module")
def report(function):
    return explain(function, np.ones(500), {TEXT: np.ones(100)})


def test_a_notebook_gets_a_fragment_in_which_text_stays_text(report):
    root = ElementTree.fromstring(report._repr_html_())
    assert f"    # {TEXT}" in [x.text for x in root.iter("span")] and root.tag == "div"
    assert not {x.tag for x in root.iter()} & {"script", "img", "b"}
    rules = re.findall(r"([^{}]+)\{", root.find("style").text)
    assert all(rule.strip().startswith((".jitfront", "@media")) for rule in rules)
    names = [set(re.findall(r' id="(.*?)"', report._repr_html_())) for _ in range(2)]
    assert names[0] and names[0].isdisjoint(names[1])


def test_the_drawing_follows_the_data(report):
    steps = [step for outer in report._findings.steps for step in outer.walk()]
    by_text = {text: next(x for x in steps if text in x.detail) for text in ("max of", "divide", "numpy.i0")}
    assert steps[0].title == "a" and steps[0] in by_text["max of"].inputs
    assert by_text["max of"] in by_text["divide"].inputs and by_text["divide"] in by_text["numpy.i0"].inputs
    (loop,) = (step for step in steps if step.kind == "loop")
    assert (loop.title, loop.place.line) == ("loop of 20 iterations", 4) and by_text["divide"] in loop.inner


def luminance(colour):
    parts = np.array(re.findall(r"\d+", colour)[:3], float) / 255
    return np.where(parts <= 0.04045, parts / 12.92, ((parts + 0.055) / 1.055) ** 2.4) @ [0.2126, 0.7152, 0.0722]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_pages_in_a_browser(function, report, tmp_path):
    timed, pages = profile(function, np.ones(500_000), {TEXT: np.ones(100)}), []
    for each in (report, timed):
        each.save(tmp_path / "report.html")
        pages.append((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert not re.search(r"https?:|url\(|@import", "".join(pages))
    frames = "".join(
        f'<iframe width="{width}" height="900" style="color-scheme: {scheme}" srcdoc="{html.escape(page)}"></iframe>'
        for page in pages
        for width, scheme in ((1400, "light"), (375, "dark"))
    )
    (harness := tmp_path / "harness.html").write_text(HARNESS % frames, encoding="utf-8-sig")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *(f"--{x}" for x in flags.split()), f"--user-data-dir={tmp_path}/profile", harness.as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, check=True)
    frames = json.loads(html.unescape(re.search(r'<pre id="out">(.*?)</pre>', done.stdout, re.DOTALL)[1]))
    assert [round(luminance(seen["paper"]), 1) for seen in frames] == [1, 0, 1, 0]
    times = [duration(timed.lines[x]) for x in sorted(timed.lines)]
    for seen, each in zip(frames, (report, report, timed, timed), strict=True):
        assert seen["code"] == SOURCE.splitlines()[1:]
        assert seen["title"] == f"f: jitfront {'profile' if each is timed else 'explain'}"
        assert seen["times"] == (times if each is timed else []) and times and not seen["clipped"]
        assert seen["kernel_times"] == (len(timed._findings.kernel_rows()) if each is timed else 0)
        assert (seen["foreign"], seen["overflow"], seen["dead"], seen["spilt"]) == (0, 0, [], [])
        assert seen["kernels"] == len(each.kernels) and seen["rails"] >= 4
        pairs = [sorted(luminance(colour) + 0.05 for colour in pair) for pair in seen["colours"]]
        assert min(high / low for low, high in pairs) >= 4.5  # the contrast that WCAG asks of text
