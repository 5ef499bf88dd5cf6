"""The cell index: k-means cells, a few bits and an error bar for each row, and measured rules for when to stop."""
