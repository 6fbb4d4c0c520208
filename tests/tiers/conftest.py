import pytest

from jitfront.dispatch import definition


@pytest.fixture(autouse=True)
def as_shipped(observing, cost_model):
    pass


@pytest.fixture(autouse=True)
def nothing_compiled():
    """Tests share programs, whose definitions last until they are collected."""
    definition.clear_unfrozen()
