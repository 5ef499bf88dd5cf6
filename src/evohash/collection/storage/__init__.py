"""The files of a collection, and its one commit."""
