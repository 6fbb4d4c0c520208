"""Finds out which of the loops that were left to LLVM it vectorised."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from jitfront.codegen.executable import Executable
from jitfront.codegen.llvm.backend import optimised_text
from jitfront.codegen.remarks import LOOP_COMMENT, Remark, Remarks

_FIRST_NODE = 1_000_000  # above the module's own metadata
_LATCH = re.compile(rf"{LOOP_COMMENT}(\d+)(.*?\n\s*br [^\n]*)", re.DOTALL)
_VECTOR_LOOP = re.compile(r"^vector\.body[\w.]*:(.*?)!llvm\.loop (!\d+)", re.DOTALL | re.MULTILINE)


def vectorised_loops(remarks: Remarks, executable: Executable) -> Iterator[Remark]:
    """Each loop is given a tag, which LLVM copies to the vector loop that it makes of it."""
    assert remarks.graph is not None
    numbers = [int(found[1]) for found in _LATCH.finditer(executable.llvm)]
    if not numbers:
        return
    text = _LATCH.sub(lambda found: f"{found[2]}, !llvm.loop !{_FIRST_NODE + int(found[1])}", executable.llvm)
    for number in numbers:
        text += f'!{_FIRST_NODE + number} = distinct !{{!{_FIRST_NODE + number}, !{{!"left to LLVM {number}"}}}}\n'
    optimised = optimised_text(text, executable.effort)
    nodes = dict(re.findall(r"^(!\d+) = (.*)", optimised, re.MULTILINE))
    loops = {op.region: op for graph in remarks.graph.with_callees() for op in graph.body.walk()}
    for code, node in _VECTOR_LOOP.findall(optimised):
        tags = " ".join(nodes.get(part, "") for part in re.findall(r"!\d+", nodes[node]))
        widths = Counter(re.findall(r"<(\d+) x ", code)).most_common(1)
        if widths and (tag := re.search(r"left to LLVM (\d+)", tags)):
            if loop := loops.get(remarks.left_to_llvm[int(tag[1])]):
                yield Remark(loop, int(widths[0][0]), False)
