"""Runs `lo-track` as `python -m lotrack`."""

from .app.cli import main

raise SystemExit(main())
