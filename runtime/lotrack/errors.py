"""The exceptions that lo-track raises. Each message is one line that can be shown to a user."""


class LoTrackError(Exception):
    """An operation failed at run time. Results returned before the failure remain valid."""


class InputError(LoTrackError, ValueError):
    """An argument, config value, frame, box, file or model directory is invalid."""
