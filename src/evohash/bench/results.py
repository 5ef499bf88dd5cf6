"""What `benchmark` returns."""

from typing import Any

import numpy as np

from evohash.bench.scoring import shortlist_lengths
from evohash.bench.summary import Summary
from evohash.bench.tables import headline_tables, markdown

COLUMNS = (
    *("method", "bits", "seed", "rank"),
    *("map", "map_at_k", "pr_area", "radius_precision", "empty_share", "recall"),
    *("train_seconds", "encode_microseconds", "search_milliseconds"),
    *("uses_labels", "params", "protocol", "split"),
    *("map_at_k_by_hits", "precision_at_n", "training_rows"),
)


class Results(list[dict[str, Any]]):
    """A list with a dict for each row of results.csv, so `pandas.DataFrame(results)` works.

    Attributes:
        setup: the protocol, the data's fingerprint, the settings and the versions, as in setup.json.
        failures: why each run that has no row failed, by the name of the run.
        target: for `target_recall`, the `method`, `rank`, `bits` and `shortlist` with the fewest bits, or None.
            Its rank is one that `Collection.search` takes.
        targets: the same for each rank on its own, "planes" too, by the name of the rank.
    """

    def __init__(
        self, records: list[dict[str, Any]], setup: dict[str, Any], failures: dict[str, str], headline: tuple[str, ...]
    ) -> None:
        lengths = shortlist_lengths(setup["base_rows"])
        for record in records:
            record["pr_area"] = float(np.mean(record["precision_curve"]))
            record["recall"] = float(np.interp(setup["shortlist"], lengths, record["recall_curve"]))
            record |= {"protocol": setup["protocol"], "split": setup["split"]}
        super().__init__({column: record.get(column) for column in COLUMNS} for record in records)
        self._summary = Summary(records, setup, headline)
        self.setup, self.failures, self.target = setup, failures, self._summary.target()
        self.targets = {rank: self._summary.target(rank) for rank in self._summary.ranks if setup["target_recall"]}

    def __str__(self) -> str:
        tables = [f"{table.title}\n\n{markdown(table)}" for table in headline_tables(self._summary)]
        return "\n".join([f"{self._summary.caption}\n", *tables, *self._summary.verdict()]).rstrip()


def summary_of(results: Results) -> Summary:
    """For the reports and the command line. No part of the public interface."""
    return results._summary
