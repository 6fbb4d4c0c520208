"""Writes jitfront/library/index.py. Run it after giving the library a new function or module."""

import collections
import sys
import textwrap
from pathlib import Path

from jitfront.specialise import registry

FILE = Path(__file__).parents[1] / "jitfront" / "library" / "index.py"
PREFIX = "jitfront.library."
LAST = ("language.cmath_module", "numerics.distributions")  # they share names with modules that are cheaper to load
HEAD = '''"""What each module of the library gives a meaning, by name. Written by tests/write_library_index.py."""

# fmt: off
INDEX = {
'''


def registered():
    """The names by module. The library must not have been loaded yet."""
    names = collections.defaultdict(set)

    def watched(table, name_of):
        class Watched(dict):
            def __setitem__(self, key, value):
                frame = sys._getframe()
                while frame.f_code.co_name != "<module>":
                    frame = frame.f_back
                if (module := frame.f_globals["__name__"]).startswith(PREFIX) and (name := name_of(value)):
                    names[module.removeprefix(PREFIX)].add(name)
                super().__setitem__(key, value)

        return Watched(table)

    def outside_name(meaning):
        is_own = registry.is_library(getattr(meaning.target, "__module__", None))
        return not is_own and getattr(meaning.target, "__name__", "")

    registry.MEANINGS = watched(registry.MEANINGS, outside_name)
    from jitfront import library

    library.load_all()
    return names


if __name__ == "__main__":
    rows = []
    for module, names in sorted(registered().items(), key=lambda row: (row[0] in LAST, row[0])):
        lines = textwrap.wrap(" ".join(sorted(names)), 108)
        row = f'    "{module}": "{lines[0]}",\n'
        if len(lines) > 1 or len(row) > 121:
            quoted = "".join(f'        "{" " * bool(number)}{line}"\n' for number, line in enumerate(lines))
            row = f'    "{module}": (\n{quoted}    ),\n'
        rows.append(row)
    FILE.write_text(f"{HEAD}{''.join(rows)}}}\n")
