"""Moves some of an LLVM function's blocks into a function of its own, as LLVM's code extractor does.

A hot loop can then be optimised without the cold code around it, and no optimised function is huge. LLVM's time grows
faster than a function's length.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable

from jitfront.codegen.llvm.emit import LLVMFunction, Val, integer
from jitfront.records import NamedTuple

_VALUE = re.compile(r"%v\d+")
_DEFINITION = re.compile(r"%v\d+(?= = )")
_SUCCESSOR = re.compile(r"label %(\w+)")


class Blocks(NamedTuple):
    """Blocks of a function that are extracted together. The first has no phi."""

    labels: list[str]
    allocas: list[Val]  # that nothing needs once these blocks are left


class Extractor:
    """For a finished function. Where two sets of blocks nest, the inner one is extracted first."""

    def __init__(self, function: LLVMFunction, unaliased: Collection[Val]) -> None:
        """The memory at the `unaliased` addresses is reached through those values alone."""
        self._function, self._unaliased = function, unaliased
        self._mentions = Counter(self._values_in(function.blocks))
        self._edges_to = Counter(self._successors(function.blocks))

    def _values_in(self, labels: Iterable[str]) -> list[str]:
        blocks, phis = self._function.blocks, self._function.phis
        return _VALUE.findall("\n".join([str(x) for label in labels for x in (*phis.get(label, ()), *blocks[label])]))

    def _successors(self, labels: Iterable[str]) -> list[str]:
        return _SUCCESSOR.findall("\n".join([self._function.blocks[label][-1] for label in labels]))

    def extract(self, blocks: Blocks) -> str | None:
        """The new function's name, unless the blocks can be entered other than at the first."""
        caller = self._function
        labels = [label for label in blocks.labels if label in caller.blocks]
        first, inside, edges = labels[0], set(labels), Counter(self._successors(labels))
        if first in edges or any(edges[label] != self._edges_to[label] for label in labels[1:]):
            return None
        exits = [label for label in edges if label not in inside]
        callee, mentions = caller.sibling("nounwind noinline"), Counter(self._values_in(labels))
        for label in labels:
            callee.blocks[label], callee.phis[label] = caller.blocks[label], caller.phis.pop(label, [])
            if label != first:
                del caller.blocks[label]
        callee.allocas = {slot.text: caller.allocas.pop(slot.text) for slot in blocks.allocas}
        callee.jump(first)
        # The caller's one edge to an exit stands for many, so the callee merges what those pass to the exit's phis.
        for label in exits:
            callee.blocks[label] = []
            for phi in caller.phis.get(label, ()):
                incoming = [(phi.incoming.pop(source), source) for source in labels if source in phi.incoming]
                phi.incoming[first] = merged = callee.fresh(phi.result.type)
                callee.phi(label, merged, incoming)
                mentions.update(value.text for value, _ in incoming if value.text.startswith("%"))
                self._mentions[merged.text] = 1
        results = callee.parameter("ptr", "noalias")
        defined, outputs = self._pass_outputs(callee, exits, mentions, results)
        inputs = [caller.named(name) for name in mentions if name not in defined]
        for value in inputs:
            callee.adopt_parameter(value, "noalias" if value in self._unaliased else "")
        name = caller.module.define_private(callee, "extracted")

        caller.block, caller.blocks[first] = first, []
        address = caller.alloca(f"[{len(outputs)} x i64]")
        taken = caller.call_defined("i32", name, [address, *inputs])
        for place, value in enumerate(outputs):
            caller.do(f"{value.text} = load {value.type}, {caller.offset(address, 8 * place)}")
        cases = "".join(f"i32 {number}, label %{label} " for number, label in enumerate(exits[1:], 1))
        caller.do(f"switch {taken}, label %{exits[0]} [{cases}]" if exits else "unreachable")
        self._mentions.subtract(mentions)
        self._mentions.update(self._values_in([first]))
        self._edges_to.subtract({label: edges[label] - 1 for label in exits})
        return name

    def _pass_outputs(
        self, callee: LLVMFunction, exits: list[str], mentions: Counter[str], results: Val
    ) -> tuple[set[str], list[Val]]:
        """End the callee: it stores the values that are used outside, and returns the number of the exit taken.

        Gives the names that it defines, and those values. Each waits in an alloca, since not every path defines it.
        """
        defined, slots = set(callee.allocas), dict[Val, Val]()

        def keep_if_used(name: str) -> None:
            defined.add(name)
            if self._mentions[name] > mentions[name]:
                value = callee.named(name)
                callee.store(value, slots.setdefault(value, callee.alloca(value.type)))

        for label, instructions in callee.blocks.items():
            callee.block, callee.blocks[label] = label, []
            for phi in callee.phis.get(label, ()):
                keep_if_used(phi.result.text)
            for instruction in instructions:
                callee.do(instruction)
                if found := _DEFINITION.match(instruction):
                    keep_if_used(found[0])
        end, taken, callee.returns = callee.new_block("leave"), callee.fresh("i32"), "i32"
        for label in exits:
            callee.block = label
            callee.jump(end)
        callee.block = end
        callee.phi(end, taken, [(integer(number, "i32"), label) for number, label in enumerate(exits)])
        callee.store_words(results, (callee.load(value.type, slot) for value, slot in slots.items()))
        callee.do(f"ret {taken}")
        return defined, list(slots)
