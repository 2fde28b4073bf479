"""Stream passwords from a file or the environment, which the process list does not show."""

import os
from typing import Optional
from urllib.parse import quote

from ..errors import InputError
from ..media.url import parse_stream_url

PASSWORD_VARIABLE = "LOTRACK_PASSWORD"


def add_password(location: str, password_path: Optional[str]) -> str:
    """Return `location` with a password inserted, if it is rtsp://USER@HOST... and a password is available.

    The file takes precedence. The variable is removed from the environment, so that no child process inherits it.
    """
    password = os.environ.pop(PASSWORD_VARIABLE, None)
    user = parse_stream_url(location).credentials if location.lower().startswith("rtsp://") else None
    if not user or ":" in user:
        if password_path is not None:
            raise InputError("--password-file needs a source of the form rtsp://USER@HOST/PATH, without a password")
        return location
    if password_path is not None:
        password = _read_password(password_path)
    if not password:
        return location
    return location.replace(f"://{user}@", f"://{user}:{quote(os.fsencode(password), safe='')}@", 1)


def _read_password(path: str) -> str:
    try:
        with open(path, "rb") as file:
            password = os.fsdecode(file.readline(4096).rstrip(b"\r\n"))
    except OSError as error:
        raise InputError(f"--password-file: {path}: {error.strerror}") from error
    if not password:
        raise InputError(f"--password-file: {path}: the first line is empty")
    return password
