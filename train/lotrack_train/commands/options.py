"""Command-line options that are declared as the fields of a dataclass."""

import argparse
from collections.abc import Callable
from dataclasses import MISSING, field, fields
from typing import Any


def define_option(flag: str, default: Any, description: str, **argument_options: Any) -> Any:
    """Return a field. `flag` is an option, or the metavar of a positional argument if `default` is `MISSING`."""
    is_shown = default not in (MISSING, None, (), False)
    options = {"help": f"{description} (default {default})" if is_shown else description, **argument_options}
    return field(default=default, metadata={"flag": flag, "options": options})


def define_mapping_option(flag: str, parse_value: Callable[[str], Any], metavar: str, description: str) -> Any:
    """Return a field for a dict, whose items are given by repeating `flag KEY=VALUE`."""

    def parse_item(text: str) -> tuple[str, Any]:
        key, separator, value = text.rpartition("=")
        if not separator:
            raise argparse.ArgumentTypeError(f"expected {metavar}, got {text!r}")
        return key, parse_value(value)

    options = {"type": parse_item, "action": "append", "metavar": metavar, "help": f"{description}; repeatable"}
    return field(default_factory=dict, metadata={"flag": flag, "options": options})


def add_options(parser: argparse.ArgumentParser, config_class: Any) -> None:
    for config_field in fields(config_class):
        flag, options = config_field.metadata["flag"], config_field.metadata["options"]
        if flag.startswith("-"):
            parser.add_argument(flag, dest=config_field.name, default=None, **options)
        else:
            parser.add_argument(config_field.name, metavar=flag, **options)


def make_config(config_class: Any, args: argparse.Namespace) -> Any:
    """Build `config_class` from the options that were given."""
    values = {}
    for config_field in fields(config_class):
        if (value := getattr(args, config_field.name)) is not None:
            values[config_field.name] = dict(value) if config_field.default_factory is dict else value
    return config_class(**values)
