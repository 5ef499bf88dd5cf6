"""The class token of a DINOv2 network (Oquab et al., 2023), through transformers.

Stored collections depend on how a picture is prepared: any change to that is a new version of the recipe.
"""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from evohash.pictures.loading import Image, borrowed_setting, pillow
from evohash.runtime.extras import require

HUB_MODEL = "facebook/dinov2-small"
PATCHES = 256

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_SPREAD = np.array([0.229, 0.224, 0.225], np.float32)
_FOLDER_CONTENT = "config.json and model.safetensors"


def _require(module: str) -> Any:
    return require(module, "dinov2", "Describing pictures with dinov2")


def locate(network: str, revision: str | None = None) -> tuple[Path, str]:
    """The folder that holds `network`, and its revision: the hub's commit, or a checksum of a folder's weights."""
    for module in ("torch", "transformers"):  # before a download that could not be used
        _require(module)
    if network == HUB_MODEL:
        folder = _from_hub(revision)
        return folder, folder.name
    folder = Path(network)
    weights = sorted(folder.glob("*.safetensors"))
    if not weights or not (folder / "config.json").is_file():
        remedy = "Put back the network that the model was fitted with." if revision else "Name a folder that does."
        raise ValueError(f"{folder} does not hold a network's {_FOLDER_CONTENT}. {remedy}")
    digest = hashlib.sha256()
    for path in weights:
        with open(path, "rb") as file:
            hashlib.file_digest(file, lambda: digest)
    if revision not in (None, digest.hexdigest()):
        raise ValueError(f"The network in {folder} is not the one that the model was fitted with. Put that one back.")
    return folder, digest.hexdigest()


def _from_hub(revision: str | None) -> Path:
    """No connection is made once the files have been downloaded."""
    hub = _require("huggingface_hub")
    for offline in (True, False):
        try:
            for name in ("config.json", "model.safetensors"):
                path = hub.hf_hub_download(HUB_MODEL, name, revision=revision, local_files_only=offline)
            return Path(path).parent
        except Exception as error:  # the client passes on its HTTP library's own errors
            failure = error
    raise OSError(
        f"Cannot download {HUB_MODEL}: {failure} "
        f"Without a connection, put its {_FOLDER_CONTENT} in a folder and choose the features dinov2:FOLDER."
    ) from failure


@cache
def load_network(folder: Path) -> Any:
    transformers = _require("transformers")
    showed_bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if not config.model_type.startswith("dinov2"):
            raise ValueError(f"it is a {config.model_type} model")
        network, report = transformers.AutoModel.from_pretrained(
            folder, config=config, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
        if report["missing_keys"]:  # transformers would fill them at random
            raise ValueError(f"it lacks the weights {min(report['missing_keys'])}")
    except Exception as error:  # safetensors, JSON and torch each have their own
        raise ValueError(f"Cannot load {folder} as a DINOv2 network: {error}") from error
    finally:
        if showed_bars:
            transformers.logging.enable_progress_bar()
    return network.float().eval()


def describe(network: Any, image: Image) -> np.ndarray:
    """The network sees the whole picture, in its own proportions up to 4:1, as about 256 patches."""
    torch = _require("torch")
    stretch = float(np.clip(image.width / image.height, 1 / 4, 4)) ** 0.5
    size = [network.config.patch_size * round(PATCHES**0.5 * factor) for factor in (stretch, 1 / stretch)]
    pixels = np.asarray(image.resize((size[0], size[1]), pillow().Resampling.BICUBIC), np.float32)
    batch = ((pixels / 255 - _IMAGENET_MEAN) / _IMAGENET_SPREAD).transpose(2, 0, 1)[None]
    # Pictures run in parallel instead, so a vector does not depend on the thread count.
    with borrowed_setting("torch", torch.get_num_threads, torch.set_num_threads, 1), torch.inference_mode():
        return network(pixel_values=torch.from_numpy(batch)).pooler_output[0].numpy().copy()
