"""Search by keywords finds what people type, ranks as FTS5 does, and follows every change."""

import hashlib
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from evohash import Collection
from evohash.collection.storage.words import words_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROWS = np.random.default_rng(0).normal(size=(2500, 8)).astype(np.float32)
VOCABULARY = [
    f"{a}{b}{end}"
    for a in ("fl", "gr", "st", "w")
    for b in ("ap", "ind", "ork", "utter")
    for end in ("", "s", "ing", "o", "x")
]


def sentences(seed, count, longest=30):
    """The first words are in most of them, and the last in few."""
    rng, shares = np.random.default_rng(seed), np.arange(1, len(VOCABULARY) + 1) ** -1.3
    lengths = rng.integers(1, longest, count)
    return [" ".join(rng.choice(VOCABULARY, length, p=shares / shares.sum())) for length in lengths]


def filled(path, texts, **options):
    db = Collection.create(path, **options)
    db.add(ROWS[: len(texts)], fields={"body": texts, "n": range(len(texts))})
    db.index_text("body")
    return db


def found(db, text, **options):
    return db.search_text(text, **options)[1][0].tolist()


def assert_ranks_as_fts5(db, texts, queries, k=10, allowed=None, **options):
    """`texts` by id. Scores differ by what the widespread words add."""
    with closing(sqlite3.connect(":memory:")) as sql:
        sql.execute("CREATE VIRTUAL TABLE t USING fts5(body, tokenize=porter)")
        sql.executemany("INSERT INTO t (rowid, body) VALUES (?, ?)", [each for each in texts.items() if each[1]])
        for query, scores, ids in zip(queries, *db.search_text(queries, k, **options), strict=True):
            true = dict(sql.execute("SELECT rowid, -bm25(t) FROM t(?)", (" OR ".join(set(query.split())),)))
            best = sorted((score for id, score in true.items() if allowed is None or id in allowed), reverse=True)[:k]
            close = {"abs": 1e-5} if len(texts) >= 1000 else {"rel": 1e-9}
            assert scores == pytest.approx(best, **close) and scores == pytest.approx([true[id] for id in ids], **close)
            assert len(set(ids)) == len(ids) and (allowed is None or set(ids) <= set(allowed))


@pytest.mark.parametrize("count", [3, 200, 2500])
def test_scores_are_those_of_fts5(tmp_path, count):
    texts, queries = dict(enumerate(sentences(0, count))), [*sentences(1, 12, 8), "flap", "flap wutterx", "absent"]
    with filled(tmp_path, list(texts.values())) as db:
        assert_ranks_as_fts5(db, texts, queries)
        assert_ranks_as_fts5(db, texts, queries[-3:], k=3000)
        assert_ranks_as_fts5(db, texts, queries, allowed=range(2, 40), where={"n": {"$gte": 2, "$lt": 40}})
        assert_ranks_as_fts5(db, texts, queries, allowed=[0, 2], among=[0, 2])


def test_an_answer_depends_neither_on_k_nor_on_earlier_queries(tmp_path, monkeypatch):
    queries = [*sentences(1, 10, 8), "flap", "flap wutterx"]
    filled(tmp_path, sentences(0, 2500)).close()
    with Collection.open(tmp_path) as db:
        first, everything = db.search_text(queries, 20), db.search_text(queries, 2500)
        again = db.search_text(queries, 20)
        monkeypatch.setattr("evohash.collection.bm25.KEPT_BYTES", 0)
        for other in (everything, again, db.search_text(queries, 20)):
            assert all(
                np.array_equal(a, b[:20]) for part in (0, 1) for a, b in zip(first[part], other[part], strict=True)
            )


TEXTS = {
    "code": "Order the AB-1234 today. " + "It is good. " * 9,
    "longer code": "AB-1234-X",
    "other code": "AB-1235 and XY-1234, 1234-AB, ABS-12",
    "fused code": "qr5678",
    "version": "Fixed in v2.1. " + "And more. " * 9,
    "later version": "v2.1.3",
    "other version": "v21 or v1.2",
    "plural code": "X100S",
    "bare code": "X100",
    "c++": "Written in C/C++17",
    "c#": "Written in C#.",
    "c": "Vitamin C",
    "accents": "Café in Zürich; Nguyễn, Łukasz, Søren, İstanbul, STRAẞE",
    "decomposed": "nai\u0308ve \ufb01ne\u00adness Ｗｉｄｅ Acme™ 🚀go",  # noqa: RUF001
    "name": "O\u2019Brien's e-mail on snake_case",
    "greek": "ΟΔΌΣ Ёлка",
    "hindi": "हिन्दी किताब",
    "other hindi": "कुतुब",
    "arabic": "كِتَاب ٤٢",
    "chinese": "我在北京大学学习Python编程。猫很可爱",
    "other chinese": "东京的大学",
    "japanese": "東京タワーでコーヒーを飲む犬はガイドです",
    "thai": "ฉันชอบกินข้าวผัดกับแมวที่บ้าน",
    "other thai": "แม่",
    "korean": "서울에서 책을 읽는다",
    "syntax": "NEAR the wing AND tail\0fin",
    "english": "measured flutters",
}
FINDS = {
    **dict.fromkeys(["AB-1234", "ab1234", "(ab\u20111234)", "AB_1234?"], ("code", "longer code")),
    "AB-1234-X": ("longer code",),
    "AB-9999": (),
    **dict.fromkeys(["QR-5678", "5678"], ("fused code",)),
    "V2.1": ("version", "later version"),
    "v21": ("other version",),
    "x100s": ("plural code",),
    "x100": ("bare code", "plural code"),
    "c++": ("c++",),
    "C#": ("c#",),
    "c": ("c", "c++"),
    **dict.fromkeys(["cafe", "CAFÉ", "zurich", "nguyen", "lukasz", "soren", "istanbul", "straße"], ("accents",)),
    **dict.fromkeys(["naïve", "fineness", "wide", "acme", "🚀", "go"], ("decomposed",)),
    **dict.fromkeys(["O'Brien", "obrien", "brien", "email", "snake", "snake_case"], ("name",)),
    **dict.fromkeys(["οδος", "елка"], ("greek",)),
    "किताब": ("hindi",),
    **dict.fromkeys(["كتاب", "42"], ("arabic",)),
    **dict.fromkeys(["北京", "猫", "python", "Python编程", "学习python", "哪里可以学习编程", "猫が好き"], ("chinese",)),
    "北京大学": ("chinese", "other chinese"),
    "上海": (),
    **dict.fromkeys(["タワー", "ｶﾞｲﾄﾞ", "犬", "東京", "コーヒー"], ("japanese",)),
    **dict.fromkeys(["แมว", "ข้าวผัด", "ที่", "กิน"], ("thai",)),
    **dict.fromkeys(["서울", "책"], ("korean",)),
    **dict.fromkeys(
        ['"wing', "wing*", "-wing", "text:wing", "^wing", "NEAR(wing", "wing NOT tail", "fin"], ("syntax",)
    ),
    **dict.fromkeys(["{text}: wing", "q\0wing", "wing\ud800", "wing'; --", "wing " * 50_000], ("syntax",)),
    **dict.fromkeys(["", " ", '"', "*", "-", "\0", "()", "+#._", "win*", "NOT", "\u0301", "a" * 99_999], ()),
    **dict.fromkeys(["measuring", "FLUTTER", "\u1800\u1820ing flutter"], ("english",)),
}


def test_what_people_type_is_found(tmp_path):
    with Collection.create(tmp_path) as db:
        db.index_text("body")
        assert db.search_text("wing")[1].shape == (1, 0)
        db.add(ROWS[: len(TEXTS)], list(TEXTS), fields={"body": list(TEXTS.values())})
        assert {query: tuple(found(db, query)) for query in FINDS} == FINDS
        assert found(db, " ".join(f"w{number}" for number in range(2000)) + " wing") == ["syntax"]
        db.remove(list(TEXTS)[1:])
        db.verify()


@pytest.mark.slow
def test_every_python_cuts_text_into_the_same_words():
    """The words are stored data: a row that was indexed by one Python is removed by another."""
    text = " ".join(f"a{chr(code)}1" for code in [*range(0x20000), *range(0x20000, 0x110000, 61)])
    assert hashlib.sha256(" ".join(words_of(text)).encode()).hexdigest()[:16] == "bc696522e01c82c0"


def test_several_fields_lists_and_numbers(tmp_path):
    records = [{"title": "wing", "tags": ["red", "big"]}, {"title": 4711, "note": "wing"}, {"title": True}, {}]
    with Collection.create(tmp_path) as db:
        db.add(ROWS[:4], fields=records)
        db.index_text("title", "tags")
        assert [found(db, word) for word in ("wing", "big", "4711", "true")] == [[0], [0], [1], []]
        db.index_text(["note", "title"])
        db.update(0, {"tags": None})
        assert [found(db, word) for word in ("wing", "big")] == [[0, 1], []]
        assert db.info()["indexed_text"] == ["title", "tags", "note"]
        db.verify()


def change_at_random(db, texts, seed):
    rng, new = np.random.default_rng(seed), [*sentences(seed, 11), None]
    ids = rng.choice(list(texts), 36, replace=False).tolist()
    db.update(ids[:12], {"body": new})
    db.update(ids[:3], {"n": -1})
    db.add(ROWS[:12], ids[12:24], fields={"body": new}, replace=True)
    db.remove(ids[24:])
    added = db.add(ROWS[:12], fields={"body": new})
    texts.update(zip([*ids[:24], *added], new * 3, strict=True))
    for id in ids[24:]:
        del texts[id]


def test_the_index_follows_every_change(tmp_path):
    texts, queries = dict(enumerate(sentences(0, 150))), sentences(1, 8, 8)
    with filled(tmp_path / "db", list(texts.values())) as db, Collection.open(db.path) as reader:
        for seed, step in enumerate([db.verify, db.compact, lambda: db.backup(tmp_path / "copy")]):
            change_at_random(db, texts, seed)
            assert_ranks_as_fts5(reader, texts, queries)
            step()
            assert_ranks_as_fts5(db, texts, queries)
    with Collection.open(tmp_path / "copy") as copy:
        assert_ranks_as_fts5(copy, texts, queries)


@pytest.mark.parametrize("count", [60, pytest.param(2400, marks=pytest.mark.slow)])
def test_a_snapshot_keeps_its_words_and_scores(tmp_path, monkeypatch, count):
    monkeypatch.setattr("evohash.collection.bm25.KEPT_BYTES", -1)  # or it would answer from memory
    texts, queries = dict(enumerate(sentences(0, count))), [*sentences(1, 6, 8), "flap", "zeppelin"]
    with Collection.create(tmp_path) as db:
        db.index_text("body", "title")
        db.add(ROWS[:count], fields={"body": list(texts.values())})
        with db.snapshot() as view:
            then, answers = dict(texts), view.search_text(queries)[1]
            for step in (
                lambda: db.update(0, {"title": "zeppelin"}),
                lambda: change_at_random(db, texts, 0),
                lambda: change_at_random(db, texts, 1),
                lambda: (db.add(ROWS[0], fields={"note": "zeppelin"}), db.index_text("note")),
                db.compact,
            ):
                step()
                assert_ranks_as_fts5(view, then, queries)
                assert all(map(np.array_equal, view.search_text(queries)[1], answers))


def test_a_transaction_sees_its_words_and_takes_them_back(tmp_path):
    texts, queries = dict(enumerate(sentences(0, 60))), sentences(1, 6, 8)
    with Collection.create(tmp_path) as db, Collection.open(tmp_path) as reader:
        with db.transaction():
            db.add(ROWS[:60], fields={"body": list(texts.values())})
            db.index_text("body")
            assert_ranks_as_fts5(db, texts, queries)
        with db.transaction():
            before = dict(texts)
            change_at_random(db, texts, 0)
            with pytest.raises(KeyError), db.transaction():
                change_at_random(db, undone := dict(texts), 1)
                assert_ranks_as_fts5(db, undone, queries)
                db.add(ROWS[0], fields={"note": queries[0]})
                db.index_text("note")
                raise KeyError
            assert_ranks_as_fts5(db, texts, queries)
            assert_ranks_as_fts5(reader, before, queries)
        with pytest.raises(KeyError), db.transaction():
            db.remove(list(texts))
            assert found(db, "flap") == []
            raise KeyError
        assert_ranks_as_fts5(reader, texts, queries)
        db.verify()


@pytest.mark.slow
def test_it_outlasts_refit_and_compress(tmp_path, hasher):
    texts, queries = dict(enumerate(sentences(0, 1200))), sentences(1, 8, 8)
    with filled(tmp_path / "db", list(texts.values())) as db:
        change_at_random(db, texts, 0)
        db.refit(type(hasher)(n_bits=8))
        assert_ranks_as_fts5(db, texts, queries)
        with db.compress(tmp_path / "small", bits_per_dimension=6) as small:
            assert small.info()["best_recall"] < 1
            change_at_random(small, texts, 1)
            small.add(ROWS[-1], [9999], fields={"body": "zeppelin"})
            assert_ranks_as_fts5(small, texts | {9999: "zeppelin"}, queries)
            assert found(small, "zeppelin", vectors=ROWS[-1])[0] == 9999
            small.verify()


@pytest.mark.parametrize("way", ["compact", "backup"])
def test_no_byte_of_a_former_word_remains(tmp_path, monkeypatch, way):
    monkeypatch.setattr("evohash.collection.storage.catalog._SETTINGS", ("secure_delete = OFF",))  # SQLite's default
    # FTS5 stores only the letters in which a word differs from the one before, so each begins with its own.
    with filled(tmp_path / "db", ["aqqremovd", "bqqupdatd", "cqqreplacd", "dqqkept", *sentences(0, 300)]) as db:
        db.remove(0)
        db.update(1, {"body": "public"})
        db.add(ROWS[2], [2], replace=True)
        db.compact() if way == "compact" else db.backup(tmp_path / "copy")
    data = (tmp_path / ("db" if way == "compact" else "copy") / "collection.sqlite").read_bytes()
    assert data.count(b"qq") == data.count(b"dqqkept") == 2


def test_fusion_is_by_reciprocal_rank(tmp_path):
    texts, queries, where = [*sentences(0, 299), "AB-1234"], ["grindo workx", "absent"], {"n": {"$gte": 20}}
    with filled(tmp_path, texts) as db:
        together = db.search_text(queries, 15, vectors=ROWS[:2], where=where)
        for query, vector, scores, ids in zip(queries, ROWS, *together, strict=False):
            true = np.zeros(300)
            for ranking in (found(db, query, k=100, where=where), db.search(vector, 100, where=where)[1][0]):
                true[ranking] += 1 / (61 + np.arange(len(ranking)))
            assert scores == pytest.approx(np.sort(true)[:-16:-1]) and scores == pytest.approx(true[ids])
            assert found(db, query, k=15, vectors=vector, where=where) == ids.tolist()
        far = db.search(ROWS[299], 300)[1][0, -1]
        assert found(db, "AB-1234", k=2, vectors=ROWS[far]) == [299, far]
        assert len(found(db, "flap", k=500, vectors=ROWS[0])) == 300


def test_mistakes_are_named(tmp_path):
    with Collection.create(tmp_path) as db:
        db.add(ROWS[:2], fields={"body": ["a", "b"], "year": [1, 2]})
        with pytest.raises(ValueError, match=r"no keyword index.*index_text"):
            db.search_text("a")
        for names, problem in {("bdy",): "unknown field", ("year",): "no text", (): "Name the", (3,): "name"}.items():
            with pytest.raises(ValueError, match=problem):
                db.index_text(*names)
        db.index_text("body")
        for problem, arguments in {
            "text must be": {"text": None},
            "not bytes": {"text": b"a"},
            "k must be": {"text": "a", "k": 0},
            "recall is for": {"text": "a", "recall": 0.9},
            "vectors must have a row for each": {"text": "a", "vectors": ROWS[:2]},
            "vectors has 3 dimensions": {"text": "a", "vectors": [1, 2, 3]},
            "at most": {"text": " " * 10_000_001},
        }.items():
            with pytest.raises(ValueError, match=problem):
                db.search_text(**arguments)
    with Collection.open(tmp_path) as db, pytest.raises(ValueError, match="reading only"):
        db.index_text("body")


def test_a_field_that_never_came_is_named(tmp_path):
    with Collection.create(tmp_path) as db:
        db.index_text("bdy")
        db.add(ROWS[0], fields={"body": "wing"})
        with pytest.warns(UserWarning, match="bdy"):
            assert found(db, "wing") == []


def edit_catalog(path, *statements):
    with closing(sqlite3.connect(path / "collection.sqlite", isolation_level=None)) as sql:
        for statement in statements:
            sql.execute(statement)


def test_without_fts5_no_change_passes_the_index_by(tmp_path):
    """A table whose module SQLite does not know stands for a build without FTS5."""
    filled(path := tmp_path / "db", ["wing", "tail"]).close()
    rename = "UPDATE sqlite_master SET sql = replace(sql, 'USING {}', 'USING {}')"
    edit_catalog(path, "PRAGMA writable_schema = ON", rename.format("fts5", "fts0"))
    with Collection.open(path, writable=True) as db:
        for refused in (
            lambda: db.search_text("wing"),
            lambda: db.add(ROWS[2], fields={"body": "fin"}),
            lambda: db.update(0, {"body": "fin"}),
            lambda: db.remove(0),
            db.compact,
            db.verify,
            lambda: db.backup(tmp_path / "copy"),
        ):
            with pytest.raises(ValueError, match="lacks FTS5"):
                refused()
        db.update(0, {"n": 7})
        assert db.search(ROWS[0])[1].tolist() == [[0, 1]] and db.fields(0) == {"body": "wing", "n": 7}
    edit_catalog(path, "PRAGMA writable_schema = ON", rename.format("fts0", "fts5"))
    with Collection.open(path) as db:
        db.verify()


@pytest.mark.parametrize(
    "harm",
    [
        "INSERT INTO words (words, rowid, text) VALUES ('delete', 1, 'wing')",
        "INSERT INTO words (rowid, text) VALUES (65537, 'wing')",
        "DELETE FROM words_data WHERE id > 10",
        "DELETE FROM words_idx",
        "DROP TABLE word_places",
    ],
)
def test_verify_finds_damage_and_compact_mends_it(tmp_path, harm):
    filled(tmp_path, ["wing", *sentences(0, 500)]).close()
    edit_catalog(tmp_path, harm)
    with Collection.open(tmp_path, writable=True) as db:
        with pytest.raises(ValueError, match=r"damaged.*(keyword index|words)"):  # a newer SQLite finds it first
            db.verify()
        db.compact()
        db.verify()
        assert found(db, "wing") == [0]
