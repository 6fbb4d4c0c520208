import subprocess
import sys

WATCH = """
from jitfront.specialise import registry

class Once(dict):
    def __setitem__(self, key, meaning):
        if key in self and self[key].function is not meaning.function:
            print(registry.name_of(meaning.target), self[key].function.__module__, meaning.function.__module__)
        super().__setitem__(key, meaning)

registry.MEANINGS = Once(registry.MEANINGS)
import jitfront.library
assert len(registry.MEANINGS) > 500
"""


def test_no_target_has_two_meanings():
    """Else the order of imports would decide."""
    assert subprocess.run([sys.executable, "-c", WATCH], capture_output=True, text=True, check=True).stdout == ""
