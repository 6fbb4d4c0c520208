"""The text form of a graph, which parses back. `docs/ir.md` shows it by example."""

from jitfront.ir.text.parser import parse, parse_type
from jitfront.ir.text.printer import objects, to_text

__all__ = ["objects", "parse", "parse_type", "to_text"]
