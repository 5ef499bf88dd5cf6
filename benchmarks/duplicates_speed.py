"""How the time of Collection.duplicates grows from 100,000 to a million photo-sift rows.

python benchmarks/duplicates_speed.py

The default search goes by the vectors. One with a radius goes by 64 bits of itq first.
"""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from common import load, seconds

import evohash

if __name__ == "__main__":
    rows = load("photo-sift")
    hasher = evohash.make_hasher("itq", n_bits=64, random_state=0).fit(rows)
    for n_rows in (100_000, 1_000_000):
        with TemporaryDirectory() as folder, evohash.Collection.create(Path(folder, "db"), hasher) as db:
            db.add(rows[:n_rows])
            for radius in (None, 3):
                find = partial(db.duplicates, radius=radius)
                print(f"{n_rows:,} rows, {radius=}: {len(find()):,} groups in {seconds(find, 2):.2f} s", flush=True)
