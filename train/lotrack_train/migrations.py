"""Upgrades of earlier checkpoint formats. No other module uses their key names.

Optimizer state is indexed by parameter order, so a change to the order in which a network registers its parameters
needs a migration too.
"""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

FORMAT_VERSION = 2

FORMAT_1_CONFIG_KEYS = {
    "data": "datasets",
    "model": "architecture",
    "init": "init_checkpoint",
    "decay": "decay_steps",
    "batch": "batch_size",
    "trim": "trim_cells",
    "optimiser": "optimizer",
    "rate": "learning_rate",
    "workers": "worker_count",
}
FORMAT_1_NETWORK_MODULES = {
    "lightocean-edge": {
        "update.foreground": "update.foreground_embedding",
        "update.balance": "update.mix_logit",
        "update.place": "update.position_embedding",
        "update.shape": "update.mask_encoder",
        "update.content": "update.content_encoder",
        "update.layout": "update.position_encoder",
        "fusion.join": "fusion.projection",
        "fusion.mix": "fusion.blocks",
    },
    "lightocean": {"update.balance": "update.mix_weight", "side": "shortcut", "main": "residual"},
    "bobby": {"vote": "output_head", "say": "weight_head"},
}
FORMAT_1_DISTILLATION_PREFIXES = {
    "projection": "distillation_heads.0.projection",
    "standardise": "distillation_heads.0.normalization",
}
FORMAT_1_OPTIMIZER_STATE_KEYS = {"average": "momentum_buffer"}


def migrate_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return `checkpoint` in the current format. The result shares its tensors with the argument."""
    while checkpoint["format"] in MIGRATIONS:
        checkpoint = MIGRATIONS[checkpoint["format"]](checkpoint)
    return checkpoint


def _migrate_format_1(checkpoint: dict[str, Any]) -> dict[str, Any]:
    architecture = checkpoint["family"]
    config = _rename_keys(checkpoint["recipe"], FORMAT_1_CONFIG_KEYS)
    teacher = config.pop("teacher", None)
    # Format 1 did not record the augmentation settings. An empty record selects the defaults.
    config |= {"architecture": architecture, "teachers": [(teacher, None)] if teacher else [], "augmentation": {}}
    module_names = FORMAT_1_NETWORK_MODULES.get(architecture, {})
    model = {}
    for key, tensor in _rename_modules(checkpoint["objective"], module_names).items():
        prefix, suffix = key.split(".", 1)
        model[f"{FORMAT_1_DISTILLATION_PREFIXES.get(prefix, prefix)}.{suffix}"] = tensor
    return {
        "format": 2,
        "architecture": architecture,
        "network_config": _infer_edge_config(checkpoint["network"]) if architecture == "lightocean-edge" else {},
        "config": config,
        "step": checkpoint["step"],
        "ema_model": _rename_modules(checkpoint["network"], module_names),
        "model": model,
        "optimizers": [_rename_optimizer_state(optimizer) for optimizer in checkpoint["optimisers"]],
        "scaler": checkpoint["scaler"],
    }


def _infer_edge_config(weights: Mapping[str, Tensor]) -> dict[str, Any]:
    """Recover `lightocean_edge.NetworkConfig` from the shapes of format 1 weights."""
    return {
        "stem_channels": len(weights["backbone.stem.0.0.weight"]),
        "middle_channels": len(weights["backbone.body.0.0.0.weight"]),
        "fused_channels": len(weights["fusion.join.0.weight"]),
        "tower_channels": len(weights["heads.box_tower.0.0.weight"]),
        "use_attention": "fusion.attention.0.weight" in weights,
    }


def _rename_keys(values: Mapping[str, Any], new_names: Mapping[str, str]) -> dict[str, Any]:
    return {new_names.get(key, key): value for key, value in values.items()}


def _rename_modules(weights: Mapping[str, Tensor], new_names: Mapping[str, str]) -> dict[str, Tensor]:
    """Replace whole dot-separated components of the keys of a state dict."""
    renamed = {}
    for key, tensor in weights.items():
        for old_name, new_name in new_names.items():
            key = re.sub(rf"\b{re.escape(old_name)}\b", new_name, key)
        renamed[key] = tensor
    return renamed


def _rename_optimizer_state(optimizer: Mapping[str, Any]) -> dict[str, Any]:
    state = {index: _rename_keys(values, FORMAT_1_OPTIMIZER_STATE_KEYS) for index, values in optimizer["state"].items()}
    return {**optimizer, "state": state}


MIGRATIONS = {1: _migrate_format_1}  # by the format that each one reads
