"""What LangChain's own tests leave out: filters, scores, metadata and sharing."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings
from langchain_core.vectorstores import InMemoryVectorStore

from evohash import Collection
from evohash.langchain import EvohashVectorStore

VECTORS = {"east": [1.0, 0.0], "nearly east": [0.96, 0.28], "north-east": [0.6, -0.8], "west": [-1.0, 0.0]}


class Compass(Embeddings):
    def embed_documents(self, texts):
        return [VECTORS[text] for text in texts]

    def embed_query(self, text):
        return VECTORS[text]


def filled(path, **options):
    years = [{"year": year} for year in range(2020, 2024)]
    return EvohashVectorStore.from_texts(list(VECTORS), Compass(), years, ids=list("abcd"), path=path, **options)


@pytest.fixture
def store(tmp_path):
    return filled(tmp_path / "db")


def ids_of(documents):
    return "".join(document.id for document in documents)


@pytest.mark.parametrize(("metric", "distance"), [("cosine", 0.4), ("dot", -0.6), ("euclidean", 0.8**0.5)])
def test_scores(tmp_path, metric, distance):
    store = filled(tmp_path / "db", metric=metric)
    assert store.similarity_search_with_score("east")[2][1] == pytest.approx(distance)
    scores = [score for _, score in store.similarity_search_with_relevance_scores("east")]
    assert scores == pytest.approx([1, 0.96, 0.6, 0], abs=1e-6)


def test_filters_reach_every_search(store):
    late = {"year": {"$gte": 2021}}
    assert ids_of(store.similarity_search("east", 2, filter=late)) == "bc"
    for kind, options in [("similarity", {}), ("mmr", {}), ("similarity_score_threshold", {"score_threshold": 0.5})]:
        retriever = store.as_retriever(search_type=kind, search_kwargs={"k": 1, "filter": late} | options)
        assert ids_of(retriever.invoke("east")) == "b"
    store.delete(filter=late)
    assert ids_of(store.similarity_search("west")) == "a"


def test_documents_are_replaced_in_one_commit(store, tmp_path):
    with EvohashVectorStore(tmp_path / "db", Compass()) as other:
        with store.transaction():
            store.delete(filter={"year": {"$gte": 2021}})
            store.add_texts(["west"], ids=["e"])
            assert [ids_of(each.similarity_search("east")) for each in (store, other)] == ["ae", "abcd"]
        assert ids_of(other.similarity_search("east")) == "ae"


def test_a_search_keeps_the_documents_that_are_deleted_during_it(store, monkeypatch):
    def overtaken(*arguments, **options):
        found = search(*arguments, **options)
        store.delete(list("abcd"))
        return found

    search = Collection.search
    monkeypatch.setattr(Collection, "search", overtaken)
    assert ids_of(store.max_marginal_relevance_search("east", 2, fetch_k=3, lambda_mult=0.3)) == "ac"


def test_marginal_relevance_passes_over_a_near_copy(store):
    assert ids_of(store.max_marginal_relevance_search("east", 2, fetch_k=3, lambda_mult=0.3)) == "ac"


def test_nothing_wrong_passes_in_silence(store, tmp_path):
    for call, message in [
        (lambda: store.similarity_search("east", filter={"yaer": 1}), "filter names the unknown field"),
        (lambda: store.similarity_search("east", where={"year": 1}), "no option 'where'"),
        (store.delete, "Name the documents"),
        (lambda: store.delete(filter={}), "empty"),
        (lambda: store.add_texts(["east"], ids=["x", "y"]), "2 ids for 1 texts"),
        (lambda: EvohashVectorStore(tmp_path / "db", Compass(), metric="dot"), "created for the metric 'cosine'"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    store.delete([])
    assert ids_of(store.get_by_ids(list("dcxba"))) == "dcba"


def test_any_metadata_comes_back_and_another_store_sees_it(store, tmp_path):
    metadata = {"tags": ["a", 1], "source": {"page": 3}, "page_content": "other", "$ref": 1, "none": None, "year": 1}
    metadata |= {"at": datetime(2024, 1, 1, tzinfo=UTC), "file": Path("a.txt"), "source.page": 4, "empty": {}}
    metadata |= {"links": [{"seen": date(2024, 1, 1), "$date": 1}], "metadata_json": "x"}
    other = EvohashVectorStore(tmp_path / "db", Compass())
    [id] = other.add_documents([Document("west", metadata=metadata)])
    assert store.similarity_search("east", filter={"year": 1}) == [Document("west", id=id, metadata=metadata)]


@pytest.mark.parametrize("is_old", [False, True], ids=["new", "stored as JSON alone"])
def test_filters_see_lists_and_nested_dicts(store, tmp_path, is_old):
    metadata = {"tags": ["red", "blue"], "info": {"lang": "en"}}
    store.add_texts(["east", "west"], [{"tags": "red"}, metadata], ids=["x", "y"])
    if is_old:
        with Collection.open(tmp_path / "db", writable=True) as db:
            old = {"page_content": "west", "metadata_json": json.dumps(metadata)}
            db.add(np.float32(VECTORS["west"]), ["y"], fields=old, replace=True)
    assert ids_of(store.similarity_search("east", filter={"tags": {"$in": ["red"]}})) == "xy"
    assert store.similarity_search("east", filter={"info.lang": "en"}) == [Document("west", id="y", metadata=metadata)]
    store.delete(filter={"tags": "red"})
    assert ids_of(store.get_by_ids(list("axy"))) == "a"


def test_delete_by_a_field_that_no_document_has_deletes_none(store):
    with pytest.warns(UserWarning, match="No row has the field 'source'"):
        store.delete(filter={"source": "a.txt"})
    for where in ({"$not": {"source": "a.txt"}}, {"source": {"$exists": False}}):
        with pytest.raises(ValueError, match="filter names the unknown field"):
            store.delete(filter=where)
    assert len(store.similarity_search("east")) == 4


@pytest.mark.parametrize("options", [{"ids": ["f", "b", "f"]}, {"ids": ["", "b", ""]}, {"metadatas": [], "ids": []}])
def test_odd_batches_as_in_langchains_own_store(tmp_path, options):
    def texts(kind, **more):
        store = kind.from_texts(["east", "north-east", "west"], Compass(), batch_size=2, **options, **more)
        return [document.page_content for document in store.similarity_search("east")]

    assert texts(EvohashVectorStore, path=tmp_path / "db") == texts(InMemoryVectorStore)


@pytest.mark.parametrize("metric", ["dot", "euclidean"])
def test_relevance_is_refused_where_it_would_be_no_cosine(tmp_path, metric):
    store = EvohashVectorStore.from_texts(
        ["a"], DeterministicFakeEmbedding(size=9), path=tmp_path / "db", metric=metric
    )
    with pytest.raises(ValueError, match="length 1"):
        store.similarity_search_with_relevance_scores("q")
    with pytest.raises(ValueError, match="length 1"):
        asyncio.run(store.asimilarity_search_with_relevance_scores("q"))


def test_stores_that_open_one_new_path_at_once(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))

    def add(id):
        with EvohashVectorStore("~/db", Compass()) as store:
            store.add_texts(["east"], ids=[id])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, "abcd"))
    with Collection.open(tmp_path / "db") as db:
        assert sorted(db) == list("abcd")


@pytest.mark.slow
def test_a_compressed_collection_is_a_store_too(tmp_path):
    embedding, texts = DeterministicFakeEmbedding(size=32), [f"text {number}" for number in range(1100)]
    EvohashVectorStore.from_texts(texts, embedding, [{"n": n} for n in range(1100)], path=tmp_path / "db").close()
    with Collection.open(tmp_path / "db") as db:
        db.compress(tmp_path / "small").close()
    with EvohashVectorStore(tmp_path / "small", embedding) as store:
        store.add_texts(["late"], [{"n": -1}])
        assert [store.similarity_search(text, k=1)[0].page_content for text in ("text 7", "late")] == ["text 7", "late"]
        assert store.max_marginal_relevance_search("text 7", k=2, filter={"n": {"$lt": 9}})[0].metadata == {"n": 7}
