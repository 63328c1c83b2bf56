"""Folds a pruning mask or a parametrization into a plain weight, in a layer and in its checkpoints."""

from __future__ import annotations

import copy
import pickle
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize, prune


class Recipe:
    """The parametrizations that made a weight, which can make another from a checkpoint. It never changes."""

    def __init__(self, steps: nn.Module) -> None:
        self._steps = steps

    def weight(self, state: dict[str, Any]) -> torch.Tensor | None:
        """The weight that a state gives, or `None` if that is not a whole state of these parametrizations."""
        steps = copy.deepcopy(self._steps)
        if any(steps.load_state_dict(state, strict=False)):
            return None
        weight: torch.Tensor = steps()
        return weight

    def __deepcopy__(self, memo: Any) -> Recipe:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # The layer computes without its recipe, so a class that cannot be pickled must not stop it.
        try:
            pickle.dumps(self._steps)
        except (pickle.PicklingError, AttributeError, TypeError):
            return type(None), ()
        return Recipe, (self._steps,)


def sources(layer: Any) -> list[torch.Tensor]:
    """The parameters that a layer's weight is computed from, which folding replaces."""
    if parametrize.is_parametrized(layer, "weight"):
        return list(layer.parametrizations.weight.parameters())
    return [layer.weight_orig] if _is_pruned(layer) else []


def folded_weight(layer: Any) -> torch.Tensor | None:
    """The weight that a layer multiplies by, or `None` if that may differ from call to call."""
    if _is_pruned(layer):
        weight: torch.Tensor = layer.weight_orig * layer.weight_mask
        return weight
    if parametrize.is_parametrized(layer, "weight"):
        # A parametrization may be random, or have a state that each call changes.
        steps = copy.deepcopy(layer.parametrizations.weight)
        with torch.random.fork_rng(devices=[]):
            weight = steps.eval()().clone()
            return weight if torch.equal(weight, steps.train()()) else None
    # Otherwise, some other hook makes it anew for each call.
    return layer.weight if isinstance(layer.weight, nn.Parameter) else None


def fold(layer: Any, weight: torch.Tensor, kind: type[nn.Module]) -> None:
    """Makes a layer one of the class `kind`, whose parameter is its `folded_weight`."""
    if _is_pruned(layer):
        prune.remove(layer, "weight")
    # `remove_parametrizations` edits a class that the layer shares with the one that it was copied from.
    parametrizations = dict(layer._modules.pop("parametrizations", {}))
    layer.__class__ = kind
    if "weight" in parametrizations:
        layer._recipe = Recipe(parametrizations.pop("weight"))
        layer.weight = nn.Parameter(weight.clone())
    for name, steps in parametrizations.items():
        layer.register_buffer(name, torch.empty(0))
        parametrize.register_parametrization(layer, name, nn.Identity())
        layer.parametrizations[name] = steps


def fold_checkpoint(state: dict[str, Any], prefix: str, recipe: Recipe | None) -> None:
    """Replaces what a weight was computed from with the weight. Anything else is left for PyTorch to report."""
    name = f"{prefix}weight"
    if name in state:
        return
    if f"{name}_orig" in state and f"{name}_mask" in state:
        state[name] = state.pop(f"{name}_orig") * state.pop(f"{name}_mask")
        return
    start = f"{prefix}parametrizations.weight."
    parts = {key.removeprefix(start): value for key, value in state.items() if key.startswith(start)}
    if recipe is not None and parts and (weight := recipe.weight(parts)) is not None:
        state[name] = weight
        for part in parts:
            del state[start + part]


def _is_pruned(layer: nn.Module) -> bool:
    return "weight_orig" in layer._parameters and "weight_mask" in layer._buffers and prune.is_pruned(layer)
