"""Making one vector of a model's hidden states, as that model was trained to."""

import json
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors.torch
import torch
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
from torch import Tensor, nn

from steelyard.core.errors import InputError
from steelyard.data.encoders import hub_name

Step = Callable[[Tensor], Tensor]


def _weighted_mean(states: Tensor) -> Tensor:
    places = torch.arange(1, len(states) + 1).to(states)
    return places @ states / places.sum()


# sentence-transformers' modes, in the order in which it joins them, each with its older flag.
_MODES: dict[str, tuple[str, Step]] = {
    "cls": ("cls_token", lambda states: states[0]),
    "max": ("max_tokens", lambda states: states.amax(0)),
    "mean": ("mean_tokens", lambda states: states.mean(0)),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda s: s.sum(0) / len(s) ** 0.5),
    "weightedmean": ("weightedmean_tokens", _weighted_mean),
    "lasttoken": ("lasttoken", lambda states: states[-1]),
}
_ACTIVATIONS = {own.__name__: own() for own in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.Sigmoid)}
_CLASS_TOKENS = "cls_token", "class_token", "class_embedding"


def pool_image(model: nn.Module, output: Any) -> Tensor:
    """What the model's own classifier would be given."""
    pooled: Tensor | None = getattr(output, "pooler_output", None)
    # ViT's pooler has a dense layer that most checkpoints lack, and which is then random.
    if pooled is not None and not hasattr(getattr(model, "pooler", None), "dense"):
        return pooled.flatten()
    states: Tensor = output.last_hidden_state[0]
    if states.ndim == 3:
        return states.mean((1, 2))
    has_class_token = any(name.endswith(_CLASS_TOKENS) for name, _ in model.named_parameters())
    return states[0] if has_class_token else states.mean(0)


def text_steps(name: str) -> list[Step]:
    """From a text's hidden states to its vector, by the model's sentence-transformers files."""
    try:
        modules = _read(name, "modules.json") or [{"type": "Pooling", "path": "1_Pooling"}]
        kinds = [(module["type"].rpartition(".")[2], module["path"]) for module in modules]
        steps = [_step(name, kind, folder) for kind, folder in kinds if kind != "Transformer"]
        if "Pooling" not in dict(kinds):
            raise ValueError("modules.json lists no Pooling")
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise InputError(
            f"task.encoder: how `{name}` pools its tokens cannot be read: {reason}."
        ) from error
    return steps


def _step(name: str, kind: str, folder: str) -> Step:
    if kind == "Normalize":
        return partial(nn.functional.normalize, dim=0)
    config = _read(name, f"{folder}/config.json") or {}
    if kind == "Pooling":
        flagged = [mode for mode, (flag, _) in _MODES.items() if config.get(f"pooling_mode_{flag}")]
        modes = config.get("pooling_mode") or flagged or "mean"
        pools = [_known(_MODES, mode)[1] for mode in ([modes] if isinstance(modes, str) else modes)]
        return lambda states: torch.cat([pool(states) for pool in pools])
    if kind != "Dense":
        raise ValueError(f"its module {kind} is not supported")
    if not (file := _file(name, f"{folder}/model.safetensors")):
        raise ValueError(f"{folder} has no safetensors weights")
    layer = {key: own.float() for key, own in safetensors.torch.load_file(file).items()}
    weight, bias = layer["linear.weight"], layer.get("linear.bias")
    activation = _known(_ACTIVATIONS, config["activation_function"].rpartition(".")[2])
    return lambda vector: activation(nn.functional.linear(vector, weight, bias))


def _known(table: dict[str, Any], key: str) -> Any:
    if key not in table:
        raise ValueError(f"`{key}` is none of {', '.join(table)}")
    return table[key]


def _read(name: str, relative: str) -> Any:
    return json.loads(file.read_bytes()) if (file := _file(name, relative)) else None


def _file(name: str, relative: str) -> Path | None:
    """None only if the model surely has no such file. A hub that is out of reach raises."""
    if Path(name).is_dir():
        return Path(name, relative) if Path(name, relative).exists() else None
    repository, revision = hub_name(name)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, relative, revision=revision))
    except LocalEntryNotFoundError as error:
        # A mirror of the hub answers with a bare 404. Offline, the cache knows what a model lacks.
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        known = huggingface_hub.try_to_load_from_cache(repository, relative, revision=revision)
        if status != HTTPStatus.NOT_FOUND and known is None:
            raise OSError("the hub is out of reach. A copy in a folder needs none") from error
    except EntryNotFoundError:
        pass
    return None
