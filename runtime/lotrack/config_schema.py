"""Numeric config fields with a type, a unit and a range, for frozen attrs classes."""

import difflib
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, Collection, Dict, Iterable, Mapping, NamedTuple, Tuple, Type, TypeVar

import attr

from .errors import InputError

ConfigOverrides = Mapping[str, float]
Config = TypeVar("Config")

MAX_VALUE = 1000000  # the bound of fields that have no natural one


class FieldSpec(NamedTuple):
    """The type, unit and inclusive range of one config field."""

    number_type: type  # int or float
    unit: str
    minimum: float
    maximum: float
    description: str
    is_tunable: bool  # false if the model's graphs determine the value, so that only a manifest may set it

    def validate_value(self, key: str, value: Any) -> float:
        """Return `value` as a built-in number, or raise InputError if its type or range is invalid."""
        abstract_type, type_name = (Integral, "an integer") if self.number_type is int else (Real, "a number")
        is_valid = not isinstance(value, bool) and isinstance(value, abstract_type)
        if not is_valid or not self.minimum <= value <= self.maximum:
            actual = " ".join(repr(value).split())
            raise InputError(f"{key} must be {type_name} from {self.minimum} to {self.maximum}, not {actual}")
        return self.number_type(value)


def define_field(spec: FieldSpec, default: Any) -> Any:
    """Return an attrs field that validates against `spec`. With a `default` of None, the field is required."""
    return attr.ib(default=attr.NOTHING if default is None else default, metadata={FieldSpec: spec}, kw_only=True)


def define_float(default: Any, unit: str, minimum: float, maximum: float, description: str) -> Any:
    return define_field(FieldSpec(float, unit, minimum, maximum, description, True), default)


def define_int(default: Any, unit: str, minimum: int, maximum: int, description: str) -> Any:
    return define_field(FieldSpec(int, unit, minimum, maximum, description, True), default)


def define_logit(default: float, description: str) -> Any:
    return define_float(default, "logits", -MAX_VALUE, MAX_VALUE, description)


def define_fraction(default: float, description: str) -> Any:
    return define_float(default, "fraction", 0, 1, description)


def define_frame_count(default: int, description: str, minimum: int = 0) -> Any:
    return define_int(default, "frames", minimum, MAX_VALUE, description)


class ValidatedConfig:
    """Base of the config classes: checks every field on construction and converts it to a built-in number."""

    __slots__ = ()

    def __attrs_post_init__(self) -> None:
        for key, spec in get_field_specs(type(self)).items():
            object.__setattr__(self, key, spec.validate_value(key, getattr(self, key)))


def get_field_specs(config_class: Any) -> Dict[str, FieldSpec]:
    """Return the specs by key, in the order of definition."""
    return {field.name: field.metadata[FieldSpec] for field in attr.fields(config_class)}


def get_defaults(config_class: Any) -> Dict[str, Any]:
    """Return the default of each field that has one."""
    return {field.name: field.default for field in attr.fields(config_class) if field.default is not attr.NOTHING}


def get_overrides(config: Any) -> Dict[str, float]:
    """Return the fields that differ from their defaults or have none. A manifest stores only these."""
    defaults = get_defaults(type(config))
    return {key: value for key, value in attr.asdict(config).items() if value != defaults.get(key)}


def check_keys(keys: Iterable[object], known_keys: Collection[str]) -> None:
    """Raise InputError for the first key that is not in `known_keys`, with the closest match as a suggestion."""
    for key in keys:
        if key not in known_keys:
            matches = difflib.get_close_matches(str(key), known_keys, n=1)
            hint = f"did you mean {matches[0]!r}?" if matches else "docs/configuration.md lists the keys"
            raise InputError(f"unknown key {key!r}; {hint}")


def build_config(config_class: Type[Config], values: ConfigOverrides, origin: str) -> Config:
    """Construct a config from untrusted `values`. `origin` names their source at the start of an error message."""
    try:
        if not isinstance(values, Mapping):
            raise InputError(f"expected a mapping from keys to numbers, not {type(values).__name__}")
        specs = get_field_specs(config_class)
        check_keys(values, specs)
        missing_keys = sorted(specs.keys() - get_defaults(config_class).keys() - values.keys())
        if missing_keys:
            raise InputError(f"missing required keys: {', '.join(missing_keys)}")
        return config_class(**values)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def parse_override(text: str) -> Tuple[str, float]:
    """Parse the KEY=VALUE of a `--set` option. An integer literal gives an int; key and range are checked later."""
    key, _, value = text.partition("=")
    if key.strip():
        for number_type in (int, float):
            with suppress(ValueError):
                return key.strip(), number_type(value)
    raise InputError(f"--set: expected KEY=VALUE with a numeric VALUE, got {text!r}")


def parse_overrides(texts: Iterable[str]) -> Dict[str, float]:
    """Parse several KEY=VALUE strings. The last value of a repeated key wins."""
    return dict(map(parse_override, texts))
