"""Programs on strings and buffers, against plain Python.

python benchmarks/text.py [part of a name ...]
"""

import random
import string
import struct
import sys
from functools import partial

from timing import MODES, best_times, heading, report

from jitfront import jit

DIGITS = string.ascii_uppercase + string.ascii_lowercase + string.digits + "+/"


def tokenize(source):
    tokens, at = [], 0
    while at < len(source):
        start, at = at, at + 1
        if source[start].isalnum():
            while at < len(source) and source[at].isalnum():
                at += 1
            word = source[start:at]
            tokens.append(("number", int(word)) if word.isdigit() else ("name", word))
        elif source[start : at + 1] in ("<=", "=="):
            at += 1
            tokens.append(("comparison", source[start:at]))
        elif not source[start].isspace():
            tokens.append(("symbol", source[start]))
    return tokens


def run_lengths(text):
    coded, last, count = "", "", 0
    for letter in text:
        if letter != last and count:
            coded += str(count) + last
            count = 0
        last, count = letter, count + 1
    return coded + str(count) + last


def occurrences(text, pattern):
    borders, matched, found = [0, 0], 0, []
    for letter in pattern[1:]:
        while matched and letter != pattern[matched]:
            matched = borders[matched]
        matched += letter == pattern[matched]
        borders.append(matched)
    matched = 0
    for end, letter in enumerate(text, 1):
        while matched and (matched == len(pattern) or letter != pattern[matched]):
            matched = borders[matched]
        matched += letter == pattern[matched]
        if matched == len(pattern):
            found.append(end - matched)
    return found


def caesar(text, shift):
    secret = ""
    for letter in text:
        first = ord("A" if letter.isupper() else "a")
        secret += chr((ord(letter) - first + shift) % 26 + first) if letter.isalpha() else letter
    return secret


def base64(data):
    groups = []
    for at in range(0, len(data) - 2, 3):
        bits = int.from_bytes(data[at : at + 3], "big")
        groups.append("".join(DIGITS[bits >> shift & 63] for shift in (18, 12, 6, 0)))
    return "".join(groups)


def count_words(text):
    counts = {}
    for word in text.lower().split():
        counts[word] = counts.get(word, 0) + 1
    return counts


def split_fields(text):
    rows = []
    for line in text.splitlines():
        fields, field, is_quoted = [], "", False
        for letter in line:
            if letter == '"':
                is_quoted = not is_quoted
            elif letter == "," and not is_quoted:
                fields.append(field)
                field = ""
            else:
                field += letter
        rows.append([*fields, field])
    return rows


def mask(data, key):
    masked = bytearray()
    for at, byte in enumerate(data):
        masked.append(byte ^ key[at % len(key)])
    return masked


def add_records(data):
    total = 0
    for at in range(0, len(data) - 6, 6):
        count, weight = struct.unpack_from("<IH", data, at)
        total += count % 100 * weight
    return total


random.seed(1)
WORDS = ["".join(random.choices(string.ascii_letters, k=random.randint(1, 9))) for _ in range(900)]
PROSE, GENES = " ".join(random.choices(WORDS, k=8000)), "".join(random.choices("ACGT", k=40_000))
CASES = {
    "tokenizer": (tokenize, "if count <= 10: total = (total + 325) * rate\n" * 1000),
    "run lengths": (run_lengths, GENES),
    "Knuth-Morris-Pratt": (occurrences, GENES, "ACGAC"),
    "Caesar cipher": (caesar, PROSE, 3),
    "base64": (base64, PROSE.encode()),
    "word counts": (count_words, PROSE),
    "fields of a CSV file": (split_fields, "\n".join(f'{k},{k / 2},"{WORDS[k % 900]}, Jr",x' for k in range(2000))),
    "masking bytes": (mask, PROSE.encode(), b"secret"),
    "binary records": (add_records, PROSE.encode()),
}


def main(wanted):
    heading()
    for name, (function, *arguments) in CASES.items():
        if not wanted or any(part in name for part in wanted):
            calls = {mode: partial(jit(function, mode=mode), *arguments) for mode in MODES}
            calls["plain"] = partial(function, *arguments)
            assert all(call() == calls["plain"]() for call in calls.values())
            times = best_times(calls, rounds=5)
            report(name, {mode: times["plain"] / times[mode] for mode in MODES}, "over 1x")


if __name__ == "__main__":
    main(sys.argv[1:])
