from evohash.hashers.columns import in_model_order as in_model_order
