"""Reports as JSON, as an HTML page and as terminal text."""

from .elements import Report
from .writer import collect_run_metadata, write_report

__all__ = ["Report", "collect_run_metadata", "write_report"]
