"""Codes and encoders for other tools."""
