"""Writes a program from a topic's tables.

A *form* is Python with holes. `<sort>` stands for an expression of that sort, `<sort*>` for some of them with commas
between, `<statement>` for one, and `<block>`, `<loop>` or `<deeper>` for indented ones. Forms are separated by " ; ".
Each variable keeps to one sort, so that most programs run. Whether it is an argument, a global or a local is decided
last.
"""

import random
import re
import textwrap
from typing import NamedTuple


class Sort(NamedTuple):
    variables: str
    literals: str
    """Forms that need no variable, if their holes are filled with literals too."""
    forms: str = ""


class Topic(NamedTuple):
    sorts: dict[str, Sort]
    statements: str
    compounds: tuple[str, ...]
    forms: dict[str, str] = {}
    """More forms for the sorts."""
    parameters: dict[str, str] = {}
    """Holes that stand for the same text throughout a program, and the texts to choose from."""
    detours: str = ""
    """What a value of any sort may pass through."""
    frames: tuple[str, ...] = ("<statement>", "<statement>\n<statement>", "<statement>\n<statement>\n<statement>")
    """The outline of the function's body."""


FUEL = "    k += 1\n    if k > 60: break\n"
"""Starts each loop that might not end."""

_JUMPS = "if <condition>: break ; if <condition>: continue"
_HOLE = re.compile(r"<(\w+)(\*?)>")
_NAME = re.compile(r"(?<![\w.'\\<])[a-z]+\b(?!['(=])")


def _indented(text):
    return textwrap.indent(text, "    ")


class Writer:
    def __init__(self, topic, seed):
        self.topic, self.random = topic, random.Random(seed)
        self.parameters = {name: self.pick(texts) for name, texts in topic.parameters.items()}
        self.sort_of = {name: sort for sort, entry in topic.sorts.items() for name in entry.variables.split()}

    def pick(self, forms):
        return self.random.choice(forms.split(" ; ") if isinstance(forms, str) else forms)

    def fill(self, form, expand):
        def filled(hole):
            if hole[2]:
                return "".join(f"{self.fill(f'<{hole[1]}>', expand)}, " for _ in range(self.pick([0, 1, 2, 3, 3, 5])))
            return self.fill(self.parameters[hole[1]], expand) if hole[1] in self.parameters else expand(hole[1])

        return _HOLE.sub(filled, form)

    def literal(self, sort):
        return self.fill(self.pick(self.topic.sorts[sort].literals), self.literal)

    def expression(self, sort, depth):
        entry, luck = self.topic.sorts[sort], self.random.random()
        forms = " ; ".join(filter(None, (entry.forms, self.topic.forms.get(sort))))
        if forms and (depth > 0 and luck > 0.3 or not entry.literals):  # noqa: RUF021
            form = self.pick(forms)
        elif depth > 0 and luck < 0.06 and self.topic.detours and sort != "binding":  # which is no expression
            form = self.pick(self.topic.detours).replace("<>", f"<{sort}>")
        elif entry.variables and self.random.random() < 0.75:
            return self.variable(entry)
        else:
            form = self.pick(entry.literals)
        text = self.fill(form, lambda inner: self.expression(inner, depth - 1))
        return f"({text})" if sort == "condition" else text

    def variable(self, entry):
        first, *_ = names = entry.variables.split()
        return first if self.random.random() < 0.5 else self.pick(names)

    def statement(self, depth, in_loop=False, form=None):
        def expand(sort):
            if sort == "statement":
                return self.statement(depth - 1, in_loop)
            if sort == "deeper":
                return _indented(expand("loop"))
            if sort not in ("block", "loop"):
                return self.expression(sort, self.pick([0, 0, 1, 1, 1, 2]))
            count = self.pick([1, 2, 2, 3] if depth > 1 else [1, 1, 2])
            return _indented("\n".join(self.statement(depth - 1, in_loop or sort == "loop") for _ in range(count)))

        luck, topic = self.random.random(), self.topic
        forms = (
            topic.compounds if luck < 0.2 * min(depth, 1) else _JUMPS if in_loop and luck > 0.96 else topic.statements
        )
        return self.fill(form or self.pick(forms), expand)

    def variables_in(self, text):
        return list(dict.fromkeys(name for name in _NAME.findall(text) if name in self.sort_of))

    def body(self):
        frame = self.pick(self.topic.frames)
        text = self.statement(2, form=frame)
        shown = [name for name in self.variables_in(text) if self.random.random() < 0.6]
        return f"{text}\nreturn [{', '.join([*shown, self.expression('any', 2)])}]"

    def program(self, body, local_share):
        """The function `f`, and `first` and `second`, which make its arguments."""
        names = self.variables_in(body)
        local = [name for name in names if name != "n" and self.random.random() < local_share]
        given = [name for name in names if name not in local]
        starts = [f"{name} = 0" for name in "ik" if re.search(rf"\b{name}\b", body)]
        starts += self.assignments(local, given)
        shared = [name for name in given if self.random.random() < 0.06]
        header = f"global {', '.join(shared)}\n" if shared else ""
        passed = ", ".join(name for name in given if name not in shared)
        functions = {f"f({passed})": "\n".join([*starts, body])}
        first, second = (list(self.assignments(given, [])) for _ in range(2))
        if self.random.random() < 0.7:  # each new type costs a compilation
            second = [new if new.startswith("n =") else old for old, new in zip(first, second)]
        for maker, lines in (("first()", first), ("second()", second)):
            functions[maker] = "\n".join([*lines, f"return [{passed}]"])
        return "\n".join(f"def {name}:\n{_indented(header + text)}\n" for name, text in functions.items())

    def assignments(self, names, earlier):
        """Some variables are aliases of earlier ones, and some hold them."""
        known = list(earlier)

        def value(sort, chance):
            like = [name for name in known if self.sort_of[name] == sort]
            if like and self.random.random() < chance:
                return self.pick(like)
            return self.fill(self.pick(self.topic.sorts[sort].literals), lambda inner: value(inner, 0.25))

        for name in names:
            yield f"{name} = {value(self.sort_of[name], 0.25)}"
            known.append(name)
