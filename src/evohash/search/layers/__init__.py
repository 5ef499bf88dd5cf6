"""Layered codes: a cell index, and a second layer of bits in place of the vectors."""
