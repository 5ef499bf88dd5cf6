import json

import numpy as np

from evohash import Collection


def test_it_prints_each_rows_nearest_others_with_their_fields(cli):
    with Collection.create("db") as db:
        db.add([[0.0], [1], [1], [4], [6]], list("abcde"), fields={"year": [1, 1, 2, 1, 1]})
    lines = cli("neighbors db -k 1 --format csv").out.splitlines()
    assert lines == ["query,rank,id,distance", "a,1,b,1.0", "b,1,c,0.0", "c,1,b,0.0", "d,1,e,2.0", "e,1,d,2.0"]
    found = json.loads(cli("neighbors db --where year=1 --show year --format json").out)
    assert np.reshape([each["id"] for each in found], (4, 3)).tolist() == list(map(list, ["bde", "ade", "eba", "dba"]))
    assert found[-1] == {"query": "e", "rank": 3, "id": "a", "distance": 6, "year": 1}
    assert "No rows" in cli("neighbors db --where year=2").err
    cli("neighbors db --recall 2", fails="--recall")
