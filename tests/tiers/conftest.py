import pytest


@pytest.fixture(autouse=True)
def as_shipped(observing, cost_model):
    pass
