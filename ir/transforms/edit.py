"""Rebuilds only the part of a graph that a pass changes, and leaves the rest as it is."""

from __future__ import annotations

from collections.abc import Iterable

from jitfront.ir import ops
from jitfront.ir.graph import Constant, Graph, Op, Region, Value, next_serial
from jitfront.ir.transforms.rebuild import Rebuilder


class Editor(Rebuilder):
    def edit(self, changed: Iterable[Op]) -> Graph:
        """Like `run`, but in place. `build` gets the statements that are `changed`, and those that use their results.

        A kernel counts as changed if an operation in it is. The graph must be one that the builder has made.
        """
        self._changed, self._replaced = set(changed), set[Value]()
        self._edited: dict[Region, Region] = {}  # put in place last, since a pass may still read the old graph
        self._edit(self.graph.body, self.builder.region)
        for region, edited in self._edited.items():
            region.ops = edited.ops
        _renumber(self.graph.body)
        return self.graph

    def _edit(self, region: Region, edited: Region) -> None:
        builder, new = self.builder, self.new
        self._edited[region] = edited
        for argument in region.arguments:
            new[argument] = argument
        for op in region.ops:
            if self._is_affected(op) or (op.region is None and not builder.adopt(op)):
                self.copy([op])
                self._replaced.update([x for x in op.results if new.get(x) is not x])
            else:
                for result in op.results:
                    new[result] = result
                if op.region is not None:
                    self._keep(op, op.region)
                elif op.target is not None:
                    self._arrivals[self._targets[op.target][0]].append(op)
            if op.region is not None and builder.terminated:
                return

    def _is_affected(self, op: Op) -> bool:
        if op in self._changed:
            return True
        for operand in op.operands:
            if operand.op is not None and operand in self._replaced:
                return True
        if op.region is None:
            return False
        if isinstance(op, ops.Kernel):
            return any(map(self._is_affected, op.region.ops))
        # What an earlier pass has left to fold
        if isinstance(op, ops.If):
            return type(self.builder.decided(op.condition)) is Constant
        if isinstance(op, ops.AnyLoop):
            loses_mark = isinstance(op, ops.For) and op.independent and not self.keeps_independence
            return loses_mark or len(self._changing_slots(op)) < len(op.carried)
        jumps = self._jumps[op.region]
        passed = zip(*(jump.operands for jump in jumps))
        return jumps == op.region.ops[-1:] or any(values.count(values[0]) == len(values) for values in passed)

    def _keep(self, op: Op, body: Region) -> None:
        """Append an operation with a region, and edit that."""
        builder = self.builder
        if isinstance(op, (ops.Block, ops.AnyLoop)):
            self._targets[body] = body, range(len(op.carried))
            with builder.inside(Region()) as edited:
                if isinstance(op, ops.For):
                    builder.assume_below(op.index, op.count)
                self._edit(body, edited)
            if isinstance(op, ops.Block) and not self._arrivals[body]:  # the only jumps to it have been folded away
                builder.region.ops += edited.ops
                return
        elif isinstance(op, ops.If):
            with builder.inside(Region(), op.condition) as edited:
                self._edit(body, edited)
        builder.region.ops.append(op)


def _renumber(region: Region) -> None:
    """Put the values' serials back in the order of the text, from which analyses tell what is defined where."""
    for argument in region.arguments:
        argument.serial = next_serial()
    for op in region.ops:
        if op.region is not None:
            _renumber(op.region)
        for result in op.results:
            result.serial = next_serial()
