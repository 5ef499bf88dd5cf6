"""Feature recipes: the record, stored with a model, of how its pictures become vectors."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evohash.pictures import dinov2, gist

if TYPE_CHECKING:
    from PIL.Image import Image

Recipe = dict[str, Any]

# A version covers all that decides a vector, loading included. Old versions must stay computable.
VERSIONS = {"gist": 1, "dinov2": 1}


@dataclass(frozen=True)
class Describer:
    """`describe` turns an RGB image, reduced to no less than `least_side` pixels, into a vector."""

    describe: Callable[["Image"], np.ndarray]
    dimensions: int
    least_side: int


def make_recipe(features: str | None = None) -> Recipe:
    """The recipe for "gist" (the default), "dinov2" or "dinov2:FOLDER"."""
    name, _, folder = (features or "gist").partition(":")
    name = name.lower()
    if name not in VERSIONS or (folder and name != "dinov2"):
        hint = " SIFT gives many vectors a picture, so only `evohash features` writes it." if name == "sift" else ""
        raise ValueError(f"Unknown features {features!r}. Choose gist, dinov2 or dinov2:FOLDER.{hint}")
    recipe: Recipe = {"name": name, "version": VERSIONS[name]}
    if name == "dinov2":
        network = (
            dinov2.HUB_MODEL if folder in ("", dinov2.HUB_MODEL) else str(Path(os.path.expanduser(folder)).resolve())
        )
        recipe |= {"network": network, "revision": dinov2.locate(network)[1]}
    return recipe


def describer_of(recipe: Recipe) -> Describer:
    name, version = recipe.get("name"), recipe.get("version")
    if name not in VERSIONS or version != VERSIONS[name]:
        raise ValueError(
            f"The model describes pictures with {name} version {version}, which this release does not know. "
            "Upgrade evohash."
        )
    if name == "gist":
        return Describer(gist.describe, gist.DIMENSIONS, least_side=2 * gist.SIDE)
    network = dinov2.load_network(dinov2.locate(recipe["network"], recipe["revision"])[0])
    return Describer(partial(dinov2.describe, network), network.config.hidden_size, least_side=256)
