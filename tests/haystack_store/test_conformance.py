"""Haystack's own tests of a document store, on a thin adapter. Run `pytest -m haystack`.

The adapter's comments, and the expected failures, are the differences that are on purpose.
"""

import os

import numpy as np
import pytest

from evohash import Collection

os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "False"  # it is read at the import
suite = pytest.importorskip("haystack.testing.document_store")

from haystack import Document  # noqa: E402
from haystack.document_stores.errors import DuplicateDocumentError  # noqa: E402
from haystack.document_stores.types import DuplicatePolicy  # noqa: E402
from haystack.errors import FilterError  # noqa: E402

pytestmark = [pytest.mark.haystack, pytest.mark.filterwarnings("ignore:The field .* now mixes")]

DIMENSIONS = 768
TESTS = {"==": "$eq", ">": "$gt", ">=": "$gte", "<": "$lt", "<=": "$lte", "in": "$in"}
OPPOSITES = {"!=": "==", "not in": "in"}


def where_of(filters):
    if "conditions" in filters:
        group = {"AND": "$and", "OR": "$or", "NOT": "$and"}[filters["operator"]]
        joined = {group: list(map(where_of, filters["conditions"]))}
        return {"$not": joined} if filters["operator"] == "NOT" else joined
    name, operator, value = filters["field"], filters["operator"], filters["value"]
    if operator in OPPOSITES:  # $ne and $nin would leave out the rows without a value
        return {"$not": where_of(filters | {"operator": OPPOSITES[operator]})}
    if value is None:  # the collection refuses to compare with it
        return {name: {"$exists": False} if operator == "==" else {"$in": []}}
    return {name: {TESTS[operator]: value}}


def filtered(call, filters):
    try:
        return call(where=where_of(filters) if filters else None)
    except (KeyError, ValueError) as error:
        raise FilterError(str(error)) from error


def meta_of(row):
    return {name.removeprefix("meta."): value for name, value in row.items() if name.startswith("meta.")}


class Adapter:
    def __init__(self, db):
        self.db = db

    def count_documents(self):
        return self.db.count()

    def count_documents_by_filter(self, filters):
        return filtered(self.db.count, filters)

    def filter_documents(self, filters=None):
        with self.db.snapshot() as view:
            rows = filtered(view.select, filters)
            vectors = view.get([row["id"] for row in rows]).tolist()
        return [
            Document(row["id"], row["content"], meta=meta_of(row), embedding=vector if row["is_embedded"] else None)
            for row, vector in zip(rows, vectors, strict=True)
        ]

    def write_documents(self, documents, policy=DuplicatePolicy.NONE):
        if not all(isinstance(each, Document) for each in documents):
            raise ValueError("Give a list of documents.")
        with self.db.transaction():
            documents = [each for each in documents if policy != DuplicatePolicy.SKIP or each.id not in self.db]
            # Every row has a vector.
            vectors = np.array([each.embedding or [0.0] * DIMENSIONS for each in documents]).reshape(-1, DIMENSIONS)
            fields = [
                {"content": each.content, "is_embedded": bool(each.embedding), "meta": each.meta} for each in documents
            ]
            ids = [each.id for each in documents]
            try:
                return len(self.db.add(vectors, ids, fields=fields, replace=policy == DuplicatePolicy.OVERWRITE))
            except ValueError as error:
                raise DuplicateDocumentError(str(error)) if "exists already" in str(error) else error from None

    def delete_documents(self, document_ids):
        self.db.remove(document_ids, missing_ok=True)

    def delete_all_documents(self):
        self.db.remove(self.db)  # an empty filter is refused

    def delete_by_filter(self, filters):
        return filtered(self.db.remove, filters)

    def update_by_filter(self, filters, meta):
        with self.db.transaction():
            ids = [row["id"] for row in filtered(self.db.select, filters)]
            self.db.update(ids, [{"meta": meta}] * len(ids))
        return len(ids)

    def get_metadata_fields_info(self):
        return {name: {"type": kinds} for name, kinds in meta_of(self.db.info()["fields"]).items()}

    def _distinct(self, name, filters=None):
        values = (meta_of(row).get(name.removeprefix("meta.")) for row in filtered(self.db.select, filters))
        return list({repr(value): value for value in values if value is not None}.values())

    def count_unique_metadata_by_filter(self, filters, metadata_fields):
        return {name: len(self._distinct(name, filters)) for name in metadata_fields}

    def get_metadata_field_min_max(self, metadata_field):
        values = self._distinct(metadata_field)
        return {"min": min(values, default=None), "max": max(values, default=None)}

    def get_metadata_field_unique_values(self, metadata_field, search_term="", from_=0, size=10, filters=None):
        values = [each for each in self._distinct(metadata_field, filters) if search_term.lower() in str(each).lower()]
        return sorted(values, key=str)[from_:][:size], len(values)


class TestAdapter(
    suite.DocumentStoreBaseExtendedTests,
    suite.CountDocumentsByFilterTest,
    suite.CountUniqueMetadataByFilterTest,
    suite.GetMetadataFieldsInfoTest,
    suite.GetMetadataFieldMinMaxTest,
    suite.GetMetadataFieldUniqueValuesTest,
):
    @pytest.fixture
    def document_store(self, tmp_path, request):
        if "non_list_iterable" in request.node.name:
            request.applymarker(pytest.mark.xfail(reason="$in takes a tuple or a set as it takes a list", strict=True))
        with Collection.create(tmp_path) as db:
            yield Adapter(db)

    def test_write_documents(self, document_store):
        """Each store says what it does by default."""
        assert document_store.write_documents([Document(content="once")]) == 1
        with pytest.raises(DuplicateDocumentError):
            document_store.write_documents([Document(content="once")])
