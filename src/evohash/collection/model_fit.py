from evohash.collection.refit import StaleModelWarning, why_stale  # noqa: F401  TRANSITION
