from typing import Any

from evohash.collection.storage.manifest import Schema


def rows_for(model: Any, X: Any) -> Any:  # TRANSITION
    if isinstance(model, Schema):
        return model.rows(X)
    from evohash.hashers.columns import in_model_order

    return in_model_order(model, X)
