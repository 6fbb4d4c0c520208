"""Each NumPy function that compiles, against NumPy. `make fuzz-library` runs many more calls."""

import collections
import functools
import inspect
import runpy
import zlib
from pathlib import Path

import numpy as np
import pytest
from generated_calls import tables
from generated_calls.running import check

from jitfront import library
from jitfront.specialise import registry

ROWS = tables.load()
CALLS, MOST_CALLS = 2, 40  # for each function; it gets more until one has returned from compiled code
NATIVE_EVERY = 24  # calls


@pytest.mark.parametrize("name", ROWS)
def test_a_function_does_what_numpys_does(name):
    total = collections.Counter()
    for number in range(MOST_CALLS):
        counts, report = check(name, ROWS[name], number, (zlib.crc32(name.encode()) + number) % NATIVE_EVERY == 0)
        assert report is None, report
        total += counts
        if number + 1 >= CALLS and total["returned"]:
            return
    pytest.fail(f"no call returned from compiled code: {total}")


@pytest.mark.parametrize("name", ROWS)
def test_with_the_other_dtypes_it_does_so_or_falls_back(name):
    number = zlib.crc32(name.encode()) % 997
    for family in ("halves", "times", ("records", "records", "unaligned", "longlong")[number % 4]):
        report = check(name, ROWS[name], number, number % NATIVE_EVERY == 0, family)[1]
        assert report is None, report


@functools.cache
def _page():
    return runpy.run_path(str(Path(__file__).parents[2] / "docs" / "write_supported.py"))


def _parameters_given(rows, meaning):
    given = set()
    skipped = 0 if meaning.inlined else 1  # a rule takes the context first
    names = [x.name for x in meaning.signature.parameters.values() if x.kind <= x.POSITIONAL_OR_KEYWORD][skipped:]
    wanted = set(_page()["optional_parameters"](meaning))
    for number in range(200):
        call = tables.make_call(rows, f"coverage {number}")
        given |= {*names[: len(call.positional)], *call.keywords}
        if wanted <= given:
            break
    return wanted - given


@pytest.mark.parametrize("folder", sorted({rows[0].module.__name__.rpartition("_")[2] for rows in ROWS.values()}))
def test_every_function_and_keyword_has_a_generator(folder):
    library.load_all()
    by_target, missing = collections.defaultdict(list), []
    for rows in ROWS.values():
        by_target[id(rows[0].target)] += rows
    for title, owner in _page()["OWNERS"].items():
        for name, target in _page()["members"](owner).items() if title.startswith("np") else ():
            meaning = registry.MEANINGS.get(id(target))
            function = meaning.function if meaning else registry.SUBSCRIPTS.get(id(target))
            if function is None or f".{folder}." not in inspect.unwrap(getattr(function, "func", function)).__module__:
                continue
            if id(target) not in by_target:
                missing.append(f"{title}.{name}")
            elif meaning and not (isinstance(target, np.ufunc) and not meaning.inlined):
                missing += [f"{title}.{name}({key}=)" for key in _parameters_given(by_target[id(target)], meaning)]
    assert not missing
