"""A collection as a LangChain vector store. It needs the extra "langchain"."""

import json
import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from evohash.api import Collection
from evohash.collection.collection import store_of
from evohash.collection.storage.catalog import is_collection
from evohash.collection.stored_fields import fields_of
from evohash.files.fields import check_field_name, plain_value
from evohash.runtime.extras import require
from evohash.runtime.parameters import ArgumentError

if not TYPE_CHECKING:
    require("langchain_core", "langchain", "evohash.langchain")

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore
from langchain_core.vectorstores.utils import maximal_marginal_relevance

__all__ = ["EvohashVectorStore"]

_TEXT, _OTHER_METADATA = "page_content", "metadata_json"
_WAIT_SECONDS = 600

Filter = dict[str, Any] | None


class EvohashVectorStore(VectorStore):
    """Documents in the collection at `path`, which is created if there is none.

    A new collection uses `metric`, by default "cosine". Scores are its distances, so smaller is nearer.
    Searches take `filter`, which is a collection's `where` over the metadata, and `recall`.
    The store is the collection's writer only while it adds or deletes, so several stores and processes can share it.
    """

    def __init__(self, path: str | os.PathLike[str], embedding: Embeddings, *, metric: str | None = None) -> None:
        if not is_collection(path):
            Collection.create(path, metric=metric or "cosine").close()
        self._db, self._embedding = Collection.open(path), embedding
        if metric not in (None, self._metric):
            raise ValueError(f"{path} was created for the metric {self._metric!r}, not {metric!r}.")

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        """A store with these texts added. Pass the collection's `path`, and its `metric` if you wish."""
        if "path" not in kwargs:
            raise ValueError('Say where the collection is to lie, as in path="db".')
        store = cls(embedding=embedding, **kwargs)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @property
    def embeddings(self) -> Embeddings:
        """The model that turns texts into vectors."""
        return self._embedding

    @property
    def _metric(self) -> str:
        return store_of(self._db).snapshot().metric.name

    def _writer(self) -> Collection:
        return Collection.open(self._db.path, writable=True, timeout=_WAIT_SECONDS)

    def add_texts(
        self, texts: Iterable[str], metadatas: list[dict] | None = None, *, ids: list[str] | None = None, **kwargs: Any
    ) -> list[str]:
        """Embed and store the texts, and return their ids. A text whose id exists replaces the old one."""
        texts = list(texts)
        for name, given in (("metadatas", metadatas), ("ids", ids)):
            if given is not None and len(given) != len(texts):
                raise ValueError(f"There are {len(given):,} {name} for {len(texts):,} texts. Give one for each.")
        named: Sequence[str | None] = [None] * len(texts) if ids is None else ids
        ids = [str(uuid.uuid4() if id is None else id) for id in named]
        records = list(map(_record, texts, metadatas or [{}] * len(texts)))
        if texts:
            vectors = np.array(self._embedding.embed_documents(texts), np.float32)
            with self._writer() as db:
                db.add(vectors, ids, fields=records, replace=True)
        return ids

    def delete(self, ids: list[str] | None = None, **kwargs: Any) -> bool:
        """Remove the documents with these ids, or those that match `filter`. Unknown ids are passed over."""
        where = kwargs.pop("filter", None)
        _refuse_others(kwargs)
        if ids is None and where is None:
            raise ValueError("Name the documents to delete: give ids, or a filter.")
        with self._writer() as db:
            db.remove(ids, where=where, missing_ok=True)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """The documents that exist, in the order of `ids`."""
        return [document for document in self._documents(ids) if document is not None]

    def _documents(self, ids: Any) -> list[Document | None]:
        records = fields_of(store_of(self._db), ids := list(ids), missing_ok=True)
        return [None if record is None else _document(id, record) for id, record in zip(ids, records, strict=True)]

    def _nearest(self, vector: list[float], k: int, filter: Filter, options: dict[str, Any]) -> tuple[list, list]:
        recall = options.pop("recall", None)
        _refuse_others(options)
        try:
            distances, ids = self._db.search(np.array(vector, np.float32), k, where=filter, recall=recall)
        except ArgumentError as error:
            raise error.renamed({"where": "filter", "X": "The embedding"}) from error
        return distances[0].tolist(), ids[0].tolist()

    def _scored(
        self, vector: list[float], k: int, filter: Filter, options: dict[str, Any]
    ) -> list[tuple[Document, float]]:
        distances, ids = self._nearest(vector, k, filter, options)
        found = zip(self._documents(ids), distances, strict=True)
        return [(document, distance) for document, distance in found if document is not None]  # unless deleted since

    def similarity_search_with_score(
        self, query: str, k: int = 4, filter: Filter = None, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """The nearest documents, each with its distance."""
        return self._scored(self._embedding.embed_query(query), k, filter, kwargs)

    def similarity_search(self, query: str, k: int = 4, filter: Filter = None, **kwargs: Any) -> list[Document]:
        """The nearest documents."""
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, filter, **kwargs)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, filter: Filter = None, **kwargs: Any
    ) -> list[Document]:
        """The documents nearest to a vector."""
        return [document for document, _ in self._scored(embedding, k, filter, kwargs)]

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        """Of the `fetch_k` nearest documents, k that are also unlike each other."""
        vector = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(vector, k, fetch_k, lambda_mult, **kwargs)

    def max_marginal_relevance_search_by_vector(
        self, embedding: list[float], k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        """The same for a vector."""
        _, ids = self._nearest(embedding, max(fetch_k, k), kwargs.pop("filter", None), kwargs)
        vectors = {}
        for id in ids:
            with suppress(KeyError):  # deleted since
                vectors[id] = self._db.get(id).tolist()
        chosen = maximal_marginal_relevance(np.array(embedding), list(vectors.values()), lambda_mult, k)
        return self.get_by_ids([list(vectors)[number] for number in chosen])

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        """For vectors of length 1, each gives their cosine, but no less than 0."""
        cosine = {"cosine": lambda d: 1 - d, "dot": lambda d: -d, "euclidean": lambda d: 1 - d * d / 2}[self._metric]
        return lambda distance: min(max(cosine(distance), 0.0), 1.0)


def _refuse_others(options: dict[str, Any]) -> None:
    """A misspelt filter must not pass for none."""
    if unknown := sorted(options):
        raise ValueError(f"EvohashVectorStore has no option {unknown[0]!r}. Give a filter as filter=.")


def _record(text: str, metadata: dict | None) -> dict[str, Any]:
    """Metadata that no field can hold, such as a list, is kept together as JSON."""
    record: dict[str, Any] = {_TEXT: text}
    others = dict(metadata or {})
    for name in [name for name in others if name not in (_TEXT, _OTHER_METADATA)]:
        with suppress(ValueError):
            record[check_field_name(name)] = plain_value(others[name])
            del others[name]
    try:
        return record | ({_OTHER_METADATA: json.dumps(others)} if others else {})
    except TypeError as error:
        raise ValueError(f"Metadata must be made of JSON's types: {error}.") from error


def _document(id: str, record: dict[str, Any]) -> Document:
    text, others = record.pop(_TEXT, None), record.pop(_OTHER_METADATA, None)
    return Document(id=id, page_content=text or "", metadata=record | json.loads(others or "{}"))
