"""Pictures: loading, features, collections of them, and galleries."""
