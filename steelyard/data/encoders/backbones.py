"""Running a frozen Hugging Face model. Only safetensors weights load, and no code from the hub.

Rows are encoded one by one. In a batch, rounding would depend on a row's seat and on the padding,
and so on the other rows.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps
from torch import Tensor

from steelyard.core.arrays import Float32
from steelyard.core.errors import InputError
from steelyard.data.encoders import MAX_PIXELS, Pooling, Vectors, hub_name
from steelyard.data.encoders.pooling import pool_image, text_steps

_MOST_TOKENS = 256
_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def encode_texts(name: str, pooling: Pooling, texts: Sequence[str]) -> Vectors:
    """The pooled last hidden state, scaled to length 1."""
    tokenizer, model = _load(name, "AutoTokenizer"), _load_model(name)
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    most = min(_MOST_TOKENS, tokenizer.model_max_length)
    steps = text_steps(name) if pooling == "own" else [partial(torch.mean, dim=0)]
    for row, text in enumerate(texts):
        with _encoding(name, "text"):
            # Tokenisers read all of a text before they cut it.
            ids = tokenizer(text[: 20 * most], truncation=True, max_length=most).input_ids
            tokens = torch.tensor([ids or [0]], device=_DEVICE)
            pooled = model(input_ids=tokens).last_hidden_state[0].cpu()
            for step in steps:
                pooled = step(pooled)
        yield row, _unit_vector(pooled)


def encode_images(name: str, pooling: Pooling, paths: Sequence[Path]) -> Vectors:
    for row, path in enumerate(paths):
        if image := open_image(path):
            yield row, _image_vector(name, pooling, image)


def encode_sample_image(name: str, pooling: Pooling) -> Float32:
    return _image_vector(name, pooling, Image.radial_gradient("L").convert("RGB"))


def open_image(path: Path) -> Image.Image | None:
    """Upright, as 8-bit RGB, with white behind what is transparent. None if unreadable or huge."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as file:
            if (excess := file.width * file.height / MAX_PIXELS) > 1:
                shrink = 2 * excess**0.5  # a JPEG can be decoded at a half, a quarter or an eighth
                file.draft(None, (int(file.width / shrink) or 1, int(file.height / shrink) or 1))
            if file.width * file.height > MAX_PIXELS:
                return None
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I;16"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image = image.convert("RGBA")
    except Exception:  # damaged bytes raise all kinds, and one file may not stop a silo
        return None
    # Processors scale the short side up before they crop, which would make a strip enormous.
    longest = 4 * min(image.size)
    left, top = (max(0, side - longest) // 2 for side in image.size)
    image = image.crop((left, top, image.width - left, image.height - top))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def _image_vector(name: str, pooling: Pooling, image: Image.Image) -> Float32:
    processor, model = _load(name, "AutoImageProcessor"), _load_model(name)
    model = getattr(model, "vision_model", model)
    with _encoding(name, "images"):
        pixels = processor([image], return_tensors="pt").pixel_values
        output = model(pixels.to(_DEVICE, memory_format=torch.channels_last))
        if pooling == "own":
            return _unit_vector(pool_image(model, output))
        states = output.last_hidden_state
    return _unit_vector(states[0].mean((1, 2)) if states.ndim == 4 else states[0, 0])


def _unit_vector(vector: Tensor) -> Float32:
    return torch.nn.functional.normalize(vector.float(), dim=0).cpu().numpy()


@lru_cache(maxsize=1)
def _load_model(name: str) -> Any:
    model = _load(name, "AutoModel", use_safetensors=True, dtype=torch.float32)
    return model.eval().to(_DEVICE, memory_format=torch.channels_last)


@lru_cache(maxsize=2)
def _load(name: str, loader: str, **options: Any) -> Any:
    repository, revision = hub_name(name)
    # Its report of the classifier weights that a backbone leaves unused would only alarm.
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        return getattr(transformers, loader).from_pretrained(
            repository, revision=revision, trust_remote_code=False, **options
        )
    except (OSError, ValueError, KeyError, TypeError, ImportError) as error:
        raise InputError(
            f"task.encoder: `{name}` cannot be loaded with {loader}: {_first_line(error)} Name a "
            "model for this kind of data that has safetensors weights, on the hub or in a folder."
        ) from error


@contextmanager
def _encoding(name: str, what: str) -> Iterator[None]:
    try:
        with torch.inference_mode():
            yield
    except (AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"task.encoder: `{name}` cannot encode {what}: {_first_line(error)} Choose another."
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") + "."
