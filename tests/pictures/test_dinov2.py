import json
import shutil
import socket
import sys

import numpy as np
import pytest
from sample_pictures import photo, save_photos

import evohash
from evohash.cli.app import run
from evohash.pictures import dinov2
from evohash.pictures.describing import describer_of, make_recipe
from evohash.runtime.extras import MissingExtraError


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(MissingExtraError, match=r"\[dinov2\]"):
        make_recipe("dinov2")


@pytest.fixture(scope="module")
def hub_folder():
    return dinov2.locate(dinov2.HUB_MODEL)[0]


@pytest.fixture
def own_folder(hub_folder, tmp_path):
    return shutil.copytree(hub_folder, tmp_path / "network")


@pytest.mark.dinov2
def test_a_vector_is_what_transformers_own_preparation_gives(hub_folder):
    import transformers

    image = photo(2).resize((224, 224))
    processor = transformers.AutoImageProcessor.from_pretrained(dinov2.HUB_MODEL)
    inputs = processor(image, do_resize=False, do_center_crop=False, return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(hub_folder)(**inputs).last_hidden_state[0, 0].detach().numpy()
    np.testing.assert_allclose(describer_of(make_recipe("dinov2")).describe(image), expected, atol=1e-3)


@pytest.mark.dinov2
def test_content_counts_and_not_layout():
    describe = describer_of(make_recipe("dinov2")).describe
    pagoda, mirrored, flower = map(describe, (photo(0), photo(0).transpose(0).crop((40, 0, 210, 150)), photo(3)))
    assert cosine(pagoda, mirrored) > cosine(pagoda, flower) + 0.3
    assert describe(photo(0).resize((4000, 2))).shape == (384,)


@pytest.mark.dinov2
def test_the_host_keeps_its_torch_threads():
    import torch

    threads = torch.get_num_threads()
    describer_of(make_recipe("dinov2")).describe(photo(0))
    assert torch.get_num_threads() == threads


@pytest.mark.dinov2
def test_nothing_connects_once_the_network_is_downloaded(hub_folder, tmp_path, monkeypatch, capsys):
    attempts = []

    def refuse(*arguments, **options):
        attempts.append(arguments)
        raise OSError("no connection")

    dinov2.load_network.cache_clear()
    for owner, name in ((socket.socket, "connect"), (socket.socket, "send"), (socket, "getaddrinfo")):
        monkeypatch.setattr(owner, name, refuse)
    folder, db = save_photos(tmp_path / "photos", range(3)), str(tmp_path / "db")
    photo(1).crop((30, 30, 200, 190)).save(tmp_path / "query.png")

    assert run(["build", str(folder), "-o", db, "--features", "dinov2", "--method", "itq"]) == 0
    assert run(["search", db, str(tmp_path / "query.png"), "--format", "json"]) == 0

    assert json.loads(capsys.readouterr().out)[0]["id"] == str(folder / "1.jpg")
    assert attempts == []
    with evohash.Collection.open(db) as opened:
        assert opened.hasher.feature_recipe_["revision"] == hub_folder.name


@pytest.mark.dinov2
def test_a_folder_must_keep_the_weights_that_the_model_was_fitted_with(own_folder):
    recipe = make_recipe(f"dinov2:{own_folder}")
    own, hub = (describer_of(each).describe(photo(0)) for each in (recipe, make_recipe("dinov2")))
    np.testing.assert_array_equal(own, hub)
    weights = (own_folder / "model.safetensors").read_bytes()
    (own_folder / "model.safetensors").write_bytes(weights[:-4] + bytes(4))
    with pytest.raises(ValueError, match="not the one that the model was fitted with"):
        describer_of(recipe)
    shutil.rmtree(own_folder)
    with pytest.raises(ValueError, match="Put back"):
        describer_of(recipe)


@pytest.mark.dinov2
@pytest.mark.parametrize(
    ("change", "cause"), [({"model_type": "vit"}, "vit model"), ({"num_hidden_layers": 13}, "lacks")]
)
def test_a_folder_with_another_network_is_refused(own_folder, change, cause):
    config = own_folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(ValueError, match=cause):
        describer_of(make_recipe(f"dinov2:{own_folder}"))
