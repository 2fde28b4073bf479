"""Generates the reference tables of docs/configuration.md. Run this file to update them."""

from pathlib import Path

from lotrack.config_schema import get_defaults, get_field_specs
from lotrack.matchers import MATCHERS
from lotrack.tracking.config import TrackingConfig

PAGE_PATH = Path(__file__).parents[2] / "docs" / "configuration.md"
MARKER = "<!-- Generated from here on: python tests/runtime/config_reference.py -->\n"
# The heading that precedes each of these keys.
SECTION_HEADINGS = {
    "max_cost_tracking": "State transitions",
    "color_weight": "Association cost",
    "refine_interval": "Refiner and identity verification",
    "clutter_weight": "Clutter",
    "confidence_bias": "Confidence",
    "velocity_gain": "Motion model",
    "thumbnail_width": "Camera motion, timing and 16-bit input",
    "redetection_crops_per_frame": "Re-detection",
    "verification_interval": "Drift correction",
    "color_update_interval": "Color model",
    "max_skipped_frames": "Patch tracker",
}


def format_heading(title):
    return ["", f"### {title}", "", "| Key | Default | Unit | Range | Meaning |", "|---|---|---|---|---|"]


def format_row(config_class, key):
    spec, default = get_field_specs(config_class)[key], get_defaults(config_class).get(key, "required")
    description = spec.description if spec.is_tunable else f"Manifest only. {spec.description}"
    return f"| `{key}` | {default} | {spec.unit} | {spec.minimum} to {spec.maximum} | {description} |"


def format_reference():
    lines = ["", "## Tracking keys"]
    for key in get_field_specs(TrackingConfig):
        if key in SECTION_HEADINGS:
            lines += format_heading(SECTION_HEADINGS[key])
        lines.append(format_row(TrackingConfig, key))
    lines += ["", "## Matcher keys"]
    for matcher_class in dict.fromkeys(MATCHERS.values()):
        lines += format_heading(", ".join(f"`{name}`" for name in MATCHERS if MATCHERS[name] is matcher_class))
        lines += [format_row(matcher_class.CONFIG_CLASS, key) for key in get_field_specs(matcher_class.CONFIG_CLASS)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    introduction = PAGE_PATH.read_text("utf-8").split(MARKER)[0]
    PAGE_PATH.write_text(introduction + MARKER + format_reference(), "utf-8")
