"""A collection as a LangChain vector store. It needs the extra "langchain"."""

import json
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import date
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from evohash.api import Collection
from evohash.collection.collection import fields_in, snapshot_of
from evohash.collection.filters import Lenient
from evohash.collection.storage.catalog import is_collection
from evohash.collection.storage.field_table import date_text, text_date
from evohash.files.fields import check_field_name, leaves, plain_value
from evohash.runtime.atomic import as_path
from evohash.runtime.extras import require
from evohash.runtime.parameters import ArgumentError

if not TYPE_CHECKING:
    require("langchain_core", "langchain", "evohash.langchain")

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.runnables import run_in_executor
from langchain_core.vectorstores import VectorStore
from langchain_core.vectorstores.utils import maximal_marginal_relevance

__all__ = ["EvohashVectorStore"]

_TEXT, _AS_JSON, _OLD_JSON = "page_content", "metadata_as_json", "metadata_json"
_DATE, _PATH = "$evohash.date", "$evohash.path"
_LENGTH_TOLERANCE = 0.01
_WAIT_SECONDS = 600

Filter = dict[str, Any] | None


class EvohashVectorStore(VectorStore):
    """Documents in the collection at `path`, which is created if there is none.

    A new collection uses `metric`, by default "cosine". Scores are its distances, so smaller is nearer.
    Searches take `filter`, which is a collection's `where` over the metadata, and `recall`.
    Threads, forked children and other processes can share it. A search and its documents come from one commit.
    """

    def __init__(self, path: str | os.PathLike[str], embedding: Embeddings, *, metric: str | None = None) -> None:
        if not is_collection(path := as_path(path)):
            try:
                Collection.create(path, metric=metric or "cosine").close()
            except FileExistsError:
                if not is_collection(path):  # else another store was quicker
                    raise
        self._embedding, self._why_read_only = embedding, ""
        try:
            self._db = Collection.open(path, writable=True, timeout=_WAIT_SECONDS)
        except OSError as error:
            self._db, self._why_read_only = Collection.open(path), error.strerror or str(error)
        if metric not in (None, own := self._metric):
            self.close()
            raise ValueError(f"{path} was created for the metric {own!r}, not {metric!r}.")

    def close(self) -> None:
        """Let go of the collection's files. Leaving a `with` block does the same."""
        self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
        kwargs.pop("batch_size", None)  # the embedding makes its own batches
        store = cls(embedding=embedding, **kwargs)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @property
    def embeddings(self) -> Embeddings:
        """The model that turns texts into vectors."""
        return self._embedding

    @property
    def _metric(self) -> str:
        return snapshot_of(self._db).metric.name

    @property
    def _writer(self) -> Collection:
        if self._why_read_only:
            raise PermissionError(f"{self._db.path} could be opened for reading only: {self._why_read_only}.")
        return self._db

    def transaction(self) -> AbstractContextManager[object]:
        """A `with` block whose adds and deletes become one commit, or none. The async methods cannot be part of it."""
        return self._writer.transaction()

    def add_texts(
        self, texts: Iterable[str], metadatas: list[dict] | None = None, *, ids: list[str] | None = None, **kwargs: Any
    ) -> list[str]:
        """Embed and store the texts, and return their ids. A text replaces an earlier one with its id."""
        texts = list(texts)
        for name, given in (("metadatas", metadatas), ("ids", ids)):
            if given is not None and len(given) not in (0, len(texts)):
                raise ValueError(f"There are {len(given):,} {name} for {len(texts):,} texts. Give one for each.")
        named: Sequence[str | None] = ids if ids is not None and len(ids) else [None] * len(texts)
        ids = [str(uuid.uuid4() if id in (None, "") else id) for id in named]
        records = {
            id: {_TEXT: text} | _fields(metadata or {})
            for id, text, metadata in zip(ids, texts, metadatas or [{}] * len(texts), strict=True)
        }
        if records:
            vectors = np.array(self._embedding.embed_documents([each[_TEXT] for each in records.values()]), np.float32)
            self._writer.add(vectors, list(records), fields=list(records.values()), replace=True)
        return ids

    def delete(self, ids: list[str] | None = None, **kwargs: Any) -> bool:
        """Remove the documents with these ids, or those that match `filter`. Unknown ids and fields match nothing."""
        where = kwargs.pop("filter", None)
        _refuse_others(kwargs)
        if ids is None and where is None:
            raise ValueError("Name the documents to delete: give ids, or a filter.")
        if isinstance(where, dict):
            self._unpack_old_metadata()
            where = Lenient(where)
        try:
            self._writer.remove(ids, where=where, missing_ok=True)
        except ArgumentError as error:
            raise error.renamed({"where": "filter"}) from error
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """The documents that exist, in the order of `ids`."""
        return _documents(self._db, ids)

    def _unpack_old_metadata(self) -> None:
        """Earlier releases kept lists and dicts only as JSON, where a filter would pass over them."""
        is_old = {_OLD_JSON: {"$exists": True}}
        if _OLD_JSON in snapshot_of(self._db).manifest.fields.numbers and self._db.count(is_old):
            with self._writer.transaction() as db:
                old = _documents(db, [row["id"] for row in db.select(is_old)])
                db.update([each.id for each in old], [_fields(each.metadata) | {_OLD_JSON: None} for each in old])

    def _nearest(
        self, vector: list[float], k: int, filter: Filter, options: dict[str, Any], *, with_vectors: bool = False
    ) -> tuple[list[tuple[Document, float]], list[list[float]]]:
        """From one commit: the documents with their distances, and their vectors if they are asked for."""
        recall = options.pop("recall", None)
        _refuse_others(options)
        if filter:
            self._unpack_old_metadata()
        with self._db.snapshot() as view:
            try:
                [distances], [ids] = view.search(np.array(vector, np.float32), k, where=filter, recall=recall)
            except ArgumentError as error:
                raise error.renamed({"where": "filter", "X": "The embedding"}) from error
            found = list(zip(_documents(view, ids.tolist()), distances.tolist(), strict=True))
            return found, view.get(ids).tolist() if with_vectors and found else []

    def similarity_search_with_score(
        self, query: str, k: int = 4, filter: Filter = None, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """The nearest documents, each with its distance."""
        return self._nearest(self._embedding.embed_query(query), k, filter, kwargs)[0]

    def similarity_search(self, query: str, k: int = 4, filter: Filter = None, **kwargs: Any) -> list[Document]:
        """The nearest documents."""
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, filter, **kwargs)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, filter: Filter = None, **kwargs: Any
    ) -> list[Document]:
        """The documents nearest to a vector."""
        return [document for document, _ in self._nearest(embedding, k, filter, kwargs)[0]]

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
        found, vectors = self._nearest(
            embedding, max(fetch_k, k), kwargs.pop("filter", None), kwargs, with_vectors=True
        )
        return [found[number][0] for number in maximal_marginal_relevance(np.array(embedding), vectors, lambda_mult, k)]

    def _similarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """The cosine, but no less than 0. Other metrics rank as it does only if the vectors have length 1."""
        vector, metric = self._embedding.embed_query(query), self._metric
        kwargs.pop("score_threshold", None)
        found, vectors = self._nearest(vector, k, kwargs.pop("filter", None), kwargs, with_vectors=metric != "cosine")
        if metric != "cosine":
            lengths = np.linalg.norm([vector, *vectors], axis=1)
            if abs(length := lengths[np.abs(lengths - 1).argmax()] - 1) > _LENGTH_TOLERANCE:
                raise ValueError(
                    f"Relevance by the metric {metric!r} needs embeddings of length 1, and one has {length + 1:.3g}. "
                    'Normalise them, use a store with metric="cosine", or take similarity_search_with_score.'
                )
        cosine = {"cosine": lambda d: 1 - d, "dot": lambda d: -d, "euclidean": lambda d: 1 - d * d / 2}[metric]
        return [(document, min(max(cosine(distance), 0.0), 1.0)) for document, distance in found]

    async def _asimilarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        return await run_in_executor(None, self._similarity_search_with_relevance_scores, query, k, **kwargs)


def _refuse_others(options: dict[str, Any]) -> None:
    """A misspelt filter must not pass for none."""
    if unknown := sorted(options):
        raise ValueError(f"EvohashVectorStore has no option {unknown[0]!r}. Give a filter as filter=.")


def _field(name: Any, value: Any) -> dict[str, Any]:
    """Empty if no field can hold it."""
    with suppress(ValueError):
        if check_field_name(name) not in (_TEXT, _AS_JSON, _OLD_JSON):
            return {name: plain_value(value)}
    return {}


def _fields(metadata: dict) -> dict[str, Any]:
    """What filters see. Whatever those fields would not give back as it was is kept together as JSON too."""
    fields: dict[str, Any] = {}
    for name, value in _leaves(metadata):
        fields |= _field(name, value)
    rest = {name: value for name, value in metadata.items() if isinstance(value, PurePath) or not _field(name, value)}
    rest |= {name: metadata[name] for name, _ in _leaves(rest) if name in metadata}
    try:
        return fields | ({_AS_JSON: json.dumps(rest, default=_to_json)} if rest else {})
    except (TypeError, ValueError) as error:
        raise ValueError(f"Metadata must be made of JSON's types, dates and paths, but it {error}") from error


def _leaves(metadata: dict) -> Iterator[tuple[Any, Any]]:
    for name, value in metadata.items():
        with suppress(ValueError):  # a name that no field can have
            yield from leaves({name: value})


def _to_json(value: Any) -> Any:
    if isinstance(value, PurePath):
        return {_PATH: str(value)}
    return {_DATE: date_text(plain)} if isinstance(plain := plain_value(value), date) else plain


def _from_json(item: dict[str, Any]) -> Any:
    return Path(item[_PATH]) if _PATH in item else text_date(item[_DATE]) if _DATE in item else item


def _documents(db: Collection, ids: Any) -> list[Document]:
    records = fields_in(db, ids := list(ids), missing_ok=True)
    return [_document(id, record) for id, record in zip(ids, records, strict=True) if record is not None]


def _document(id: str, record: dict[str, Any]) -> Document:
    text, as_json, old_json = (record.pop(name, None) for name in (_TEXT, _AS_JSON, _OLD_JSON))
    rest = json.loads(as_json or old_json or "{}", object_hook=_from_json)
    for name, _ in _leaves(rest) if as_json else ():
        record.pop(name, None)
    return Document(id=id, page_content=text or "", metadata=record | rest)
