"""Rows read in blocks, and the distances between them."""
