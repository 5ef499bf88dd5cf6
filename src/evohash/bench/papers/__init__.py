"""`evohash reproduce`: each paper's experiments as calls of `benchmark`, and a page in the paper's order."""
