"""Conversion of older manifest formats to the current one. No other module knows an old name.

A migration converts the JSON document in memory and never writes to the model directory. It renames keys and keeps
their values, so a user's edits stay in force. Tensor names and file names are not migrated: tensor names are stored
inside the hashed .onnx and .npz files.
"""

from typing import Callable, Dict

from .schema import FORMAT_VERSION, JsonObject, get_section

# Matcher keys of format 1 whose features were removed in format 2.
_REMOVED_IN_FORMAT_2 = ("calibration", "sagging", "outdated", "bridge_frames", "rest_frames")

# Each table below maps a name of format 2 to its name in format 3. Other names are unchanged.
_SECTION_NAMES = {"family": "architecture", "settings": "matcher", "following": "tracking"}
_TRACKING_KEYS = {
    "keep": "max_cost_tracking",
    "regain": "max_cost_coasting",
    "confirm": "max_cost_redetection",
    "clutter_cost": "clutter_weight",
    "confirm_frames": "min_hits",
    "least": "min_logit",
    "hint": "weak_candidate_logit",
    "rival": "min_reinit_logit",
    "doubt": "drift_logit_threshold",
    "colour_weight": "color_weight",
    "distance_cost": "distance_weight",
    "coast_frames": "max_coasting_frames",
    "search_crops": "redetection_crops_per_frame",
    "eager_frames": "redetection_backoff_frames",
    "trust": "confidence_bias",
    "trust_first": "confidence_verification_weight",
    "trust_latest": "confidence_candidate_weight",
    "flow_frames": "max_skipped_frames",
    "size_rate": "size_update_rate",
}
_MATCHER_KEYS = {
    "target_size": "target_size_in_crop",
    "first_cell": "grid_offset",
    "glance_size": "small_search_size",
    "refresh_frames": "template_update_interval",
    "retry_frames": "template_retry_interval",
    "refresh_evidence": "template_update_min_logit",
    "refresh_confidence": "template_update_min_confidence",
}
_MATCHER_KEYS_BY_ARCHITECTURE = {
    "lightocean-edge": {"window": "window_penalty"},
    "lightocean": {"window": "window_influence"},
}
_GRAPH_NAMES = {
    "glance": "small_search",
    "glance_backbone": "small_search_backbone",
    "glance_heads": "small_search_heads",
}
_BUFFER_NAMES = {
    "glance_crop": "small_search_crop",
    "glance_features": "small_search_features",
    "glance_maps": "small_search_maps",
    "mixer": "fusion_weights",
    "layout": "position_embedding",
    "first_template": "initial_template",
    "first_summary": "initial_summary",
    "first_mixer": "initial_fusion_weights",
    "first_layout": "initial_position_embedding",
}
_BUFFER_KEYS = {"pixels": "accepts_uint8"}
_BUFFER_ROLES = {"target": "state"}
_PROGRAM_NAMES = {
    "start": "init",
    "refresh": "update_template",
    "refresh_1": "update_exemplar_1",
    "refresh_2": "update_exemplar_2",
    "refresh_3": "update_exemplar_3",
    "search_first": "search_initial",
    "glance": "search_small",
    "vouch": "verify",
    "vouch_glance": "verify_small",
}


def migrate_document(document: JsonObject) -> JsonObject:
    """Return a manifest document of any of `SUPPORTED_FORMATS` in the current format. `document` is not modified.

    Raises:
        ValueError: The document mixes old and new names, so that one of its values would be ignored.
        LookupError, TypeError, AttributeError: A key is missing, or a value has the wrong type.
    """
    while document["format"] != FORMAT_VERSION:
        document = _MIGRATIONS[document["format"]](document)
    for old_name, new_name in _SECTION_NAMES.items():
        if old_name in document:
            raise ValueError(f"{old_name!r} is named {new_name!r} in format {FORMAT_VERSION}")
    return document


def _migrate_format_1_to_2(document: JsonObject) -> JsonObject:
    settings = {
        key: value for key, value in get_section(document, "settings").items() if key not in _REMOVED_IN_FORMAT_2
    }
    return {**document, "format": 2, "settings": settings}


def _migrate_format_2_to_3(document: JsonObject) -> JsonObject:
    matcher_keys = {**_MATCHER_KEYS, **_MATCHER_KEYS_BY_ARCHITECTURE.get(document["family"], {})}
    buffers = {name: _migrate_buffer(entry) for name, entry in get_section(document, "buffers").items()}
    programs = {name: list(map(_migrate_call, calls)) for name, calls in get_section(document, "programs").items()}
    return {
        **_rename_keys(document, _SECTION_NAMES),
        "format": 3,
        "matcher": _rename_keys(get_section(document, "settings"), matcher_keys),
        "tracking": _rename_keys(get_section(document, "following"), _TRACKING_KEYS),
        "graphs": _rename_keys(get_section(document, "graphs"), _GRAPH_NAMES),
        "buffers": _rename_keys(buffers, _BUFFER_NAMES),
        "programs": _rename_keys(programs, _PROGRAM_NAMES),
    }


def _migrate_buffer(entry: JsonObject) -> JsonObject:
    return {**_rename_keys(entry, _BUFFER_KEYS), "role": _BUFFER_ROLES.get(entry["role"], entry["role"])}


def _migrate_call(call: JsonObject) -> JsonObject:
    return {
        "graph": _GRAPH_NAMES.get(call["graph"], call["graph"]),
        "buffers": {tensor: _BUFFER_NAMES.get(buffer, buffer) for tensor, buffer in call["buffers"].items()},
    }


def _rename_keys(entries: JsonObject, new_names: Dict[str, str]) -> JsonObject:
    """Return a copy of `entries` with the keys in `new_names` renamed, in the same order."""
    for old_name, new_name in new_names.items():
        if old_name in entries and new_name in entries:
            raise ValueError(f"both {old_name!r} and its new name {new_name!r} are set; remove one")
    return {new_names.get(key, key): value for key, value in entries.items()}


# By source format. Each migration returns a document of the next format.
_MIGRATIONS: Dict[int, Callable[[JsonObject], JsonObject]] = {1: _migrate_format_1_to_2, 2: _migrate_format_2_to_3}
SUPPORTED_FORMATS = (*_MIGRATIONS, FORMAT_VERSION)
