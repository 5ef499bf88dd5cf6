"""What the base class does for every method: columns, files, ranks, checkpoints."""

import json
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from hashers.small_hashers import small_hasher
from safetensors import safe_open
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import evohash
from evohash.hashers.model_file import StoredModel, read_model, write_model
from evohash.hashers.traits import prepare_queries
from evohash.metrics.neighbors import exact_neighbors
from evohash.runtime.progress import reporting_to
from evohash.search.indexes import nearest
from evohash.search.segments import Selection

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module")
def itq(digits):
    return evohash.ITQ(16, random_state=0).fit(digits[0])


def test_unknown_names_suggest_the_nearest():
    assert isinstance(evohash.make_hasher("RBPL_ECE"), evohash.BatchECE)
    with pytest.raises(ValueError, match="Did you mean 'rank-hash'"):
        evohash.make_hasher("rankhash")
    with pytest.raises(ValueError, match="Did you mean 'n_bits'"):
        evohash.make_hasher("itq", bits=8)


def test_named_columns_are_matched_by_name(digits, tmp_path):
    frame = pd.DataFrame(digits[0], columns=[f"pixel {n}" for n in range(64)])
    evohash.LSH(16).fit(frame).save(tmp_path / "model")
    hasher = evohash.load_hasher(tmp_path / "model")
    np.testing.assert_array_equal(hasher.transform(frame[frame.columns[::-1]]), hasher.transform(digits[0]))
    with pytest.raises(ValueError, match=r"Missing: \['pixel 3'\]. Unknown: \['other'\]"):
        hasher.transform(frame.rename(columns={"pixel 3": "other"}))
    with pytest.raises(ValueError, match="Column 'name'"):
        hasher.fit(frame.assign(name="x"))


def test_letter_case_counts_only_where_it_tells_columns_apart(digits):
    frame = pd.DataFrame(digits[0][:, 18:22], columns=["x", "X", "Hue", "size"])
    codes = (hasher := evohash.LSH(64).fit(frame)).transform(frame)
    shuffled = frame[["size", "X", "Hue", "x"]]
    np.testing.assert_array_equal(hasher.transform(shuffled.set_axis(["SIZE", "X", "hue", "x"], axis=1)), codes)
    for names in (["size", "x", "Hue", "x"], ["HUE", "X", "hue", "x"]):
        with pytest.raises(ValueError, match="Missing"):
            hasher.transform(shuffled.set_axis(names, axis=1))


def test_a_failed_fit_leaves_the_model_and_changed_parameters_ask_for_a_new_one(digits):
    hasher = evohash.PCAH(8).fit(digits[0])
    before = hasher.transform(digits[0])
    with pytest.raises(ValueError, match=r"at most one bit per independent dimension: 4"):
        hasher.fit(digits[0][:, 2:6])
    np.testing.assert_array_equal(hasher.transform(digits[0]), before)
    with pytest.raises(ValueError, match="changed after fitting"):
        hasher.set_params(n_bits=16).transform(digits[0])


def test_a_hasher_works_in_a_pipeline_and_on_a_dask_array(digits, itq):
    import dask.array

    assert make_pipeline(StandardScaler(), evohash.ITQ(16)).fit_transform(*digits).shape == (1797, 2)
    lazy = itq.transform(dask.array.from_array(digits[0], chunks=(500, 30)))
    assert isinstance(lazy, dask.array.Array) and lazy.shape == (1797, 2)
    np.testing.assert_array_equal(lazy.compute(scheduler="threads"), itq.transform(digits[0]))
    broken = np.where(np.arange(1797)[:, None] == 1234, np.inf, digits[0])
    with pytest.raises(ValueError, match="infinity in row 1234"):
        itq.transform(dask.array.from_array(broken, chunks=500)).compute(scheduler="threads")


def test_lsh_bits_agree_as_often_as_the_angle_says():
    rows = np.array([[1, 0], [np.cos(1), np.sin(1)]])
    fits = (evohash.LSH(1024, random_state=seed).fit(np.vstack([rows, -rows]) + 5) for seed in range(3))
    bits = np.hstack([hasher.decision_function(rows + 5) > 0 for hasher in fits])
    assert (bits[0] == bits[1]).mean() == pytest.approx(1 - 1 / np.pi, abs=4 * 0.0085)


def test_a_short_pcah_code_is_a_prefix_of_a_longer_one(digits):
    short, long = (evohash.PCAH(n_bits, random_state=0).fit_transform(digits[0]) for n_bits in (8, 24))
    np.testing.assert_array_equal(short[:, 0], long[:, 0])


def test_itq_scores_as_the_independent_one_does(judge, real_data):
    split = judge.Split.of(np.load(real_data / "sift1m-20k.npy"), n_queries=200)
    fits = [evohash.ITQ(32, random_state=seed).fit(split.base) for seed in range(3)]
    ours = np.mean([split.map(fit.transform(split.base), fit.transform(split.queries)) for fit in fits])
    theirs = np.mean([split.map(*judge.itq_codes(split, 32, seed)) for seed in range(3)])
    assert ours == pytest.approx(theirs, abs=0.01)


@pytest.mark.parametrize("method", ["itq", "lsh", "pcah", "spectral", "rank-hash"])
def test_asymmetric_ranking_finds_more_neighbours_than_hamming(method, digits):
    queries, base = digits[0][:800], digits[0][800:]
    params = {"n_steps": 200} if method == "rank-hash" else {}
    hashers = [small_hasher(method, n_bits=24, random_state=seed, **params).fit(base) for seed in range(2)]
    truth = exact_neighbors(base, queries, 10)[1]

    def found_by(hasher, rank):
        return nearest(Selection.of([hasher.transform(base)], 24), prepare_queries(hasher, queries, rank), 20)[1]

    def recall(rank):
        return np.mean([(found_by(hasher, rank)[:, :, None] == truth[:, None]).any(axis=1) for hasher in hashers])

    assert recall("asymmetric") > recall("hamming") + 0.03
    assert recall("weighted") > recall("hamming") - 0.02


def test_any_flipped_byte_or_truncation_of_a_model_is_refused(tmp_path):
    evohash.LSH(2).fit(np.eye(3)).save(path := tmp_path / "model")
    whole = path.read_bytes()
    for place in range(0, len(whole), 3):
        for content in (whole[:place], whole[:place] + bytes([whole[place] ^ 2]) + whole[place + 1 :]):
            path.write_bytes(content)
            with pytest.raises(ValueError, match=r"damaged|newer"):
                evohash.load_hasher(path)


def test_a_newer_format_and_a_foreign_file_are_refused_by_name(itq, tmp_path):
    itq.save(path := tmp_path / "model")
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    assert (metadata["method"], json.loads(metadata["params"])["n_bits"]) == ("itq", 16)
    safetensors.numpy.save_file({}, path, metadata | {"format_version": "3"})
    with pytest.raises(ValueError, match=r"version 3.*Upgrade"):
        evohash.load_hasher(path)
    safetensors.numpy.save_file({"embeddings": np.eye(2)}, path)
    with pytest.raises(ValueError, match="not an evohash model"):
        evohash.load_hasher(path)


def test_a_tree_that_reads_outside_the_row_is_refused_whatever_its_checksum(tmp_path):
    model = read_model(FIXTURES / "v1" / "ece.safetensors")
    write_model(
        tmp_path / "model",
        StoredModel("ece", model.params, model.state | {"operands_": model.state["operands_"] + 1e6}),
    )
    with pytest.raises(ValueError, match="feature that does not exist"):
        evohash.load_hasher(tmp_path / "model")


def test_one_model_always_gives_the_same_file(itq, tmp_path):
    itq.save(tmp_path / "first")
    evohash.load_hasher(tmp_path / "first").save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("method", sorted({*evohash.METHODS} - {"cell-hash", "sign", "cca-itq", "sdh"}))
def test_models_of_format_version_1_give_the_values_that_they_gave(method):
    """The rows are synthetic. These files are never made again: they stand for what users have stored.

    The files of the later methods are tested with those methods.
    """
    expected = np.load(FIXTURES / "v1" / "expected.npz")
    hasher = evohash.load_hasher(FIXTURES / "v1" / f"{method}.safetensors")
    votes = prepare_queries(hasher, expected["rows"], "asymmetric").weights
    np.testing.assert_allclose([hasher.decision_function(expected["rows"]), votes], expected[method], 1e-2, 1e-3)


@contextmanager
def interrupted_after(count):
    """Ctrl-C once this many bits or steps have been reported. Yields the amounts reported."""
    amounts = []

    def advance(amount):
        amounts.append(amount)
        if sum(amounts) >= count:
            raise KeyboardInterrupt

    with reporting_to(contextmanager(lambda description, total: (yield advance if "bits" in description else int))):
        yield amounts


@pytest.mark.parametrize(
    "method, params, stop_at",
    [("ece", {}, 3), ("rbpl-ece", {}, 4), ("rank-ece", {"n_passes": 3}, 2), ("rank-hash", {"n_steps": 70}, 55)],
)
def test_an_interrupted_fit_resumes_to_the_same_model(method, params, stop_at, digits, tmp_path):
    hasher = small_hasher(method, n_bits=6, **params)
    rows, kept = digits[0][:300], tmp_path / "kept"
    expected = hasher.fit(rows).decision_function(rows)
    with pytest.raises(KeyboardInterrupt), interrupted_after(stop_at):
        hasher.fit(rows, checkpoint=kept)
    unfinished = kept.read_bytes()
    with interrupted_after(np.inf) as amounts:
        hasher.fit(rows, checkpoint=kept)
    assert amounts[0] >= stop_at - 5 and amounts[0] > 0 and not kept.exists()
    np.testing.assert_array_equal(hasher.decision_function(rows), expected)

    kept.write_bytes(unfinished)  # a checkpoint of other rows must not be used
    with interrupted_after(np.inf) as amounts:
        hasher.fit(rows[1:], checkpoint=kept)
    assert amounts[0] == 0


def test_a_file_that_is_no_checkpoint_is_left_alone(digits, itq, tmp_path):
    itq.save(tmp_path / "model")
    with pytest.raises(ValueError, match="not a checkpoint"):
        evohash.LSH().fit(digits[0], checkpoint=tmp_path / "model")
    assert evohash.load_hasher(tmp_path / "model").n_bits == 16


def test_a_tilde_is_the_home_folder(digits, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    (tmp_path / "kept").write_text("no checkpoint")
    with pytest.raises(ValueError, match="not a checkpoint"):
        evohash.LSH(8).fit(digits[0][:50], checkpoint="~/kept")
    evohash.LSH(8).fit(digits[0][:50]).save("~/model")
    evohash.load_hasher("~/model").export("~/encode.py")
    assert {path.name for path in tmp_path.iterdir()} == {"kept", "model", "encode.py"}
