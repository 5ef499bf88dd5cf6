"""The codes of cell-hash: a cell's number, then bits from which that cell's decoder gives back the rest of the row."""
