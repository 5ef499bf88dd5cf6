"""Filters on dates, and on text that stands for numbers or dates, give the rows that pandas gives for clean values."""

import operator
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest

from evohash import Collection
from evohash.files.written_values import readings

COMPARISONS = {"$eq": operator.eq, "$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def filled(path, column, name="x"):
    db = Collection.create(path / "db")
    db.add(np.ones((len(column), 2)), fields={name: column})
    return db


def allowed(db, where):
    return sorted(db.search(np.ones(2), k=1000, where=where)[1][0].tolist())


def check_against(db, clean, bounds, rng):
    """Each bound is a pair: as the filter has it, and as pandas has it."""
    for given, bound in bounds:
        for word, compare in COMPARISONS.items():
            passes = compare(clean, bound).to_numpy()
            assert allowed(db, {"x": {word: given}}) == np.flatnonzero(passes).tolist(), (word, given)
        assert allowed(db, {"$not": {"x": {word: given}}}) == np.flatnonzero(~passes).tolist()
    where = {"x": {rng.choice(list(COMPARISONS)): given}}
    found = allowed(db, where)
    assert (db.remove(where=where), list(db)) == (len(found), np.delete(clean.index, found).tolist())


@pytest.mark.parametrize("as_text", [False, True], ids=["dates", "iso text"])
@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York", "Asia/Kolkata"])
def test_time_stamps_against_pandas(tmp_path, zone, as_text):
    rng = np.random.default_rng(0)
    steps = pd.to_timedelta(rng.integers(16, size=60) * 6, "h")
    clean = pd.Series(pd.Timestamp("2024-03-08", tz=zone) + steps).mask(rng.random(60) < 0.1)
    bounds = [(text, text) for text in ("2024-03-09", "2024-03-10T12:00:00", "2024-03-11 07:00")]
    bounds += [(date(2024, 3, 9), "2024-03-09"), (np.datetime64("2024-03-09T06"), "2024-03-09 06:00")]
    for stamp in clean.dropna()[:6]:
        others = [stamp.tz_convert(other) for other in ("UTC", "Europe/Paris")] if zone else [stamp]
        bounds += [(given, stamp) for other in others for given in (other, other.isoformat().replace("+00:00", "Z"))]
    column = [None if pd.isna(stamp) else stamp.isoformat() for stamp in clean] if as_text else clean
    with filled(tmp_path, column) as db:
        check_against(db, clean, bounds, rng)


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %B %Y", "%a, %b %d, %Y", "%Y/%m/%d"])
def test_written_dates_against_pandas(tmp_path, spelling):
    rng = np.random.default_rng(1)
    clean = pd.Series(pd.Timestamp("2023-06-01") + pd.to_timedelta(rng.integers(600, size=50), "D"))
    with filled(tmp_path, clean.dt.strftime(spelling)) as db:
        check_against(db, clean, [(each, day) for day in clean[:4] for each in (day, f"{day:%Y-%m-%d}")], rng)


@pytest.mark.parametrize(
    "spell",
    [
        str,
        "${:,.2f}".format,
        "{:,.2f} USD".format,
        "{:.2f}%".format,
        lambda x: f"{x:,.2f} €".translate(str.maketrans(",.", ".,")),
        lambda x: f"{x:,.2f}".translate(str.maketrans(",.-", "\xa0,\u2212")),
        lambda x: f"({-x:,.2f})" if x < 0 else f"{x:,.2f}",
        np.float32,
        lambda x: float(np.float32(x)),
    ],
)
def test_written_numbers_against_pandas(tmp_path, spell):
    rng = np.random.default_rng(2)
    clean = pd.Series(np.round(rng.choice([-1, 1], 50) * 10 ** rng.uniform(0.1, 4, 50), 2))
    with filled(tmp_path, list(map(spell, clean))) as db:
        check_against(db, clean, [(bound, bound) for bound in (100, *clean[:6])], rng)


@pytest.mark.parametrize(
    ("column", "test", "rows"),
    [
        (["2023-12-31", "2024-02-29", "2024-03-01", ""], {"$gte": "2024", "$lte": "2024-02-31"}, [1]),
        (["2021", "2021-03", "2022-01-05"], {"$gte": "2021-02"}, [1, 2]),
        (["2024-01-30", "2024-02-01"], {"$lt": "2024-01-31T10:00:00+00:00"}, [0]),
        (["2024-Q1", "2023-Q4", "N/A"], {"$lt": "2024-Q1"}, [1]),
        (["09:30:00", "17:00:00.250000"], {"$gt": "12:00"}, [1]),
        (["007.jpg", "010.jpg"], {"$lt": "008.jpg"}, [0]),
        (["1984", "Owls", "Apollo 13", "NA"], {"$lt": "O"}, [0, 2, 3]),
        (["3fa85f64-5717-4562", "c9bf9e57-1685-4c89"], {"$gte": "8"}, [1]),
        (["9", "10", "#REF!"], {"$lt": "10"}, [0]),
        ([9, "10", "unknown", 200], {"$lt": 100}, [0, 1]),
        ([date(2024, 1, 5), "2024-01-06T00:00:00", "2024-02-01"], {"$lt": "2024-02"}, [0, 1]),
        ([date(1, 1, 1), datetime(9999, 12, 31), date(2300, 1, 1)], {"$gt": "2300-01-01"}, [1]),
        (pd.to_datetime([0, 1, 2]), {"$gt": pd.Timestamp(1)}, [2]),
        ([[date(2024, 1, 5)], [], [2.0]], {"$contains": "2024-01-05"}, [0]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*now mixes")
def test_known_rows(tmp_path, column, test, rows):
    with filled(tmp_path, column) as db:
        assert allowed(db, {"x": test}) == rows


@pytest.mark.parametrize(
    ("column", "bound", "message"),
    [
        (["01/02/2024", "03/04/2024"], "2024-02-01", "id 0 has '01/02/2024', which is ambiguous.*year first"),
        (["23/11/2024", "11/23/2024", "01/02/2024"], date(2024, 1, 1), "id 2 .* ambiguous"),
        (["2024-01-02"], "01/02/2024", "ambiguous"),
        (["1,234", "999"], 1000, "'1,234', which is ambiguous"),
        (["1.234,5", "999"], "1.000", "leaves open"),
        (["5", "ask"], "100", "id 1 has 'ask'"),
        (["2024-01-02", "TBD"], "2024", "id 1 has 'TBD'"),
        (["2024-01-02"], "2024-31-01", "no sure order"),
        (["2024-01-02"], "yesterday", "no sure order"),
        (["12 kg", "5 kg"], "10", "'5 kg'|'12 kg'"),
        (["about 12", "about 5"], "10", "'about 12'"),
        (["3/5/24", "11/2/23"], "1/1/24", "no sure order"),
        (["Jan 2024", "Feb 2024"], "Mar 2024", "no sure order"),
        (["1.9.0", "1.10.0"], "1.9.5", "no sure order"),
        (["9:30", "10:00"], "09:45", "no sure order"),
        (["$5"], "€7", "not in €"),
        (["5%", "50%"], 0.1, "percentage"),
        ([date(2024, 1, 1)], datetime(2024, 1, 1, tzinfo=UTC), "no time zone"),
        (["2024-01-01T10:00:00"], "2024-01-01T11:00:00+02:00", "no time zone"),
        ([date(2024, 1, 1)], "2024", "whole date"),
        ([[1, 9], 3], 5, "lists have no order"),
    ],
)
def test_an_order_in_doubt_is_refused(tmp_path, column, bound, message):
    with filled(tmp_path, column) as db:
        for use in (lambda where: allowed(db, where), lambda where: db.remove(where=where)):
            with pytest.raises(ValueError, match=message):
                use({"x": {"$lte": bound}})
        assert len(db) == len(column)


def test_versions_are_no_decimals(tmp_path):
    with filled(tmp_path, ["1.9", "1.10"], "version") as db, pytest.raises(ValueError, match="no decimal number"):
        db.remove(where={"version": {"$lt": "1.9"}})


def test_a_refusal_ends_when_its_value_is_gone(tmp_path):
    with filled(tmp_path, ["5", "ask", "free", "200"]) as db:
        for mend in (lambda: db.update(1, {"x": "50"}), lambda: db.remove(2)):
            with pytest.raises(ValueError, match="is no number"):
                allowed(db, {"x": {"$lt": 100}})
            mend()
        assert allowed(db, {"x": {"$lt": 100}}) == [0, 1]


def test_any_text_has_a_style_and_a_number_keeps_its_digits():
    rng = np.random.default_rng(0)
    pieces = [*"0159..,,-+e$€%()' /:T²", "000", "2024", "01", "inf", "Mar", "pm", "Z", "\u0661"]
    for text in ("".join(rng.choice(pieces, size)) for size in rng.integers(1, 8, size=5000)):
        style, *values = readings(text)
        if style.kind == "number" and not {*"ei"} & {*text}:
            assert {digits_of(f"{value:.15g}") for value in values if value} <= {digits_of(text)} or len(text) > 15


def digits_of(text):
    return "".join(filter(str.isdigit, text.partition("e")[0])).strip("0")
