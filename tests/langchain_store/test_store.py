"""What LangChain's own tests leave out: filters, scores, metadata and sharing."""

import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings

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
    other = EvohashVectorStore(tmp_path / "db", Compass())
    [id] = other.add_documents([Document("west", metadata=metadata)])
    assert store.similarity_search("east", filter={"year": 1}) == [Document("west", id=id, metadata=metadata)]
