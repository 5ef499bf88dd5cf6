import pytest

import evohash


@pytest.fixture(scope="session")
def hasher(digits):
    return evohash.make_hasher("itq", n_bits=32, random_state=0).fit(digits[0][:600])


@pytest.fixture
def db(tmp_path, hasher):
    with evohash.Collection.create(tmp_path / "db", hasher) as collection:
        yield collection


@pytest.fixture
def small_segments(monkeypatch):
    """Gives a thousand rows what millions have: several segments, mapped files and look-up tables."""
    monkeypatch.setattr("evohash.collection.storage.segment.MAX_SEGMENT_ROWS", 700)
    monkeypatch.setattr("evohash.search.lookup.TABLES_FROM_ROWS", 300)
    monkeypatch.setattr("evohash.collection.storage.parts.MAPPED_FROM_BYTES", 1)
