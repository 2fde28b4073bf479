"""The tracking algorithm for one target. Start at `track.py`; every tunable number is in `config.py`."""
