from evohash.pictures.collection import search_turns, turned_limit  # noqa: F401
