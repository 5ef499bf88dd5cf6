import pytest


@pytest.fixture(autouse=True)
def timed_once(request, monkeypatch):
    """Repeated timings would triple the time that these tests take."""
    if "repeat" not in request.node.name:
        monkeypatch.setattr("evohash.bench.rankers.MOST_TIMINGS", 1)
