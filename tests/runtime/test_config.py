"""Config validation, the precedence of overrides, and the reference tables."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
from config_reference import MARKER, PAGE_PATH, format_reference
from sequences import make_sequence, track_sequence

import lotrack
from lotrack import InputError, MultiTracker, Tracker, TrackerCV
from lotrack.backends.cpu import CpuContext
from lotrack.config_schema import get_field_specs, get_overrides, parse_overrides
from lotrack.manifest import list_shipped_models, load_manifest
from lotrack.matchers import MATCHERS
from lotrack.tracker import resolve_configs
from lotrack.tracking.config import TrackingConfig

FRAME, BOX = next(make_sequence(1))


def test_reference_tables_match_the_code():
    actual = PAGE_PATH.read_text("utf-8").split(MARKER)[1]
    assert actual == format_reference(), "run: python tests/runtime/config_reference.py"


def test_every_tracking_key_is_read_by_the_tracking_code():
    source = "".join(path.read_text("utf-8") for path in (Path(lotrack.__file__).parent / "tracking").glob("*.py"))
    assert set(re.findall(r"config\.(\w+)", source)) >= set(get_field_specs(TrackingConfig))


@pytest.mark.parametrize("architecture", MATCHERS)
def test_matcher_keys_do_not_collide_with_tracking_keys(architecture):
    assert not set(get_field_specs(MATCHERS[architecture].CONFIG_CLASS)) & set(get_field_specs(TrackingConfig))


def test_config_is_frozen():
    with pytest.raises(AttributeError):
        TrackingConfig().min_hits = 3


def test_values_are_converted_to_built_in_numbers():
    config = TrackingConfig(min_hits=np.int64(3), min_logit=np.float32(-1), color_weight=2)
    assert [type(value) for value in (config.min_hits, config.min_logit, config.color_weight)] == [int, float, float]


def test_user_overrides_take_precedence_over_the_manifest_and_the_manifest_over_defaults():
    manifest = load_manifest("bobby")._replace(
        tracking={"min_hits": 4, "min_logit": -1},
        matcher={"template_update_interval": 7, "template_update_min_confidence": 0.9},
    )
    tracking_config, matcher_config = resolve_configs(manifest, {"min_hits": 5, "template_update_interval": 8})
    assert get_overrides(tracking_config) == {"min_hits": 5, "min_logit": -1}
    assert get_overrides(matcher_config) == {"template_update_interval": 8, "template_update_min_confidence": 0.9}


@pytest.mark.parametrize("tracker_class", [Tracker, MultiTracker, TrackerCV])
@pytest.mark.parametrize(
    "config, expected_message",
    [
        ({"min_hit": 1}, "config: unknown key 'min_hit'; did you mean 'min_hits'?"),
        ({7: 1}, "config: unknown key 7; docs/configuration.md lists the keys"),
        ({"min_hits": -1}, "config: min_hits must be an integer from 0 to 1000000, not -1"),
        ({"min_hits": 1.5}, "config: min_hits must be an integer from 0 to 1000000, not 1.5"),
        ({"min_hits": True}, "config: min_hits must be an integer from 0 to 1000000, not True"),
        ({"velocity_gain": "1"}, "config: velocity_gain must be a number from 0 to 1, not '1'"),
        ({"velocity_gain": math.nan}, "config: velocity_gain must be a number from 0 to 1, not nan"),
        ({"window_penalty": -1}, "config: window_penalty must be a number from 0 to 1000000, not -1"),
        ({"search_size": 192}, "config: search_size cannot be overridden: the model's graphs determine it"),
        (["min_hits"], "config must be a mapping from keys to numbers, not list"),
    ],
)
def test_invalid_config_error_names_the_key_and_value(tracker_class, config, expected_message):
    with pytest.raises(InputError) as error:
        tracker_class(backend="cpu", config=config)
    assert str(error.value) == expected_message


def test_set_options_are_parsed_as_integers_or_floats_and_the_last_wins():
    actual = parse_overrides(["min_hits=1", "min_logit = -1.5", "min_hits=3"])
    assert actual == {"min_hits": 3, "min_logit": -1.5} and isinstance(actual["min_hits"], int)


@pytest.mark.parametrize("text", ["min_hits", "min_hits=", "=3", "min_hits=many"])
def test_malformed_set_option_is_rejected(text):
    with pytest.raises(InputError, match=f"KEY=VALUE.*{text!r}"):
        parse_overrides([text])


def test_key_of_another_architecture_is_rejected():
    with pytest.raises(InputError, match="unknown key 'window_penalty'"):
        Tracker("bobby", "cpu", config={"window_penalty": 1})


def test_tracking_override_reaches_the_state_machine():
    frames = [(FRAME, BOX)] + [(np.zeros_like(FRAME), None)] * 3
    rows = track_sequence(frames, config={"max_coasting_frames": 1})
    assert [result.state for result, _ in rows] == ["coasting", "lost", "lost"]


@pytest.mark.parametrize("model", list_shipped_models())
@pytest.mark.parametrize("interval, expected_count", [(0, 0), (2, 3)])
def test_matcher_override_reaches_the_matcher(model, interval, expected_count, monkeypatch):
    programs, run = [], CpuContext.run
    monkeypatch.setattr(
        CpuContext, "run", lambda self, name, **inputs: programs.append(name) or run(self, name, **inputs)
    )
    track_sequence([(FRAME, BOX)] * 7, model=model, config={"template_update_interval": interval})
    assert sum(name.startswith("update_") for name in programs) == expected_count


@pytest.fixture(scope="module")
def occlusion_sequence():
    """A target that is tracked, absent until it is lost, and then visible elsewhere."""

    def get_center(index):
        return (60 + 2 * index, 60) if index < 12 else None if index < 21 else (180, 100)

    return list(make_sequence(30, get_center, (32, 18), frame_size=(240, 160)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(20))
def test_any_combination_of_range_bounds_gives_finite_results(occlusion_sequence, seed):
    rng = np.random.RandomState(seed)
    specs = {**get_field_specs(TrackingConfig), **get_field_specs(MATCHERS["lightocean-edge"].CONFIG_CLASS)}
    config = {
        key: (spec.minimum, spec.maximum)[rng.randint(2)]
        for key, spec in specs.items()
        if spec.is_tunable and rng.rand() < 0.2
    }
    for result, _ in track_sequence(occlusion_sequence, config=config):
        assert np.isfinite((*result.box, *result.velocity)).all() and 0 <= result.confidence <= 1, config
