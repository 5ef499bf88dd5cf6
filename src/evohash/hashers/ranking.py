from evohash.hashers.traits import prepare_queries as prepare_queries
from evohash.hashers.traits import warn_if_hamming_misleads as warn_if_hamming_misleads
