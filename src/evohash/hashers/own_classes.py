from evohash.hashers.names import import_class as import_class
