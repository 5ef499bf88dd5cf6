import json

import numpy as np

from evohash import Collection


def test_select_lists_and_counts(cli):
    with Collection.create("db") as db:
        db.add(np.eye(4), list("abcd"), fields={"year": [2019, 2020, 2021, None], "title": ["A", "B", "=1+1", "D"]})
    assert cli("select db").out.split()[:6] == ["id", "year", "title", "a", "2019", "A"]
    page = cli("select db --where year>=2020 --offset 1 --limit 5 --format json")
    assert (json.loads(page.out), page.err) == ([{"id": "c", "year": 2021, "title": "=1+1"}], "1 of 2 rows.\n")
    assert cli("select db --show title --offset 2 --format csv").out == "id,title\nc,'=1+1\nd,D\n"
    assert [cli(f"select db --count {test}").out for test in ("", "--where title=Z")] == ["4\n", "0\n"]
    assert cli("select db --limit 0 --format json").out == "[]\n"
    cli("select db --count --limit 1", fails="--limit does not go with --count")
    cli("select db --where yaer=1", fails="--where names the unknown field")
