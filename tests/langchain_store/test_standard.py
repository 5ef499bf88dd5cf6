"""LangChain's own tests of a vector store. Half are async, so run `pytest -m langchain --asyncio-mode=auto`."""

import pytest

suite = pytest.importorskip("langchain_tests.integration_tests")


@pytest.mark.langchain
class TestEvohashVectorStore(suite.VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, tmp_path):
        from evohash.langchain import EvohashVectorStore

        return EvohashVectorStore(tmp_path / "db", self.get_embeddings())
