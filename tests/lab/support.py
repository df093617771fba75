"""Small things that every part of the lab needs."""

import threading
import time
from pathlib import Path

APP = Path(__file__).resolve().parent / "app"
DEPLOY_PATH = "/var/www/shop"  # as seen on a host


def wait_for(check, timeout=60, what="a condition"):
    """Polls until `check` returns something truthy, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.03)
    return result


def in_background(target, *args):
    thread = threading.Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread


def read(path):
    """The file's text, or "" if it is not there."""
    try:
        return Path(path).read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def settings(values):
    """Lines of key=value, as in .env and Supervisor's files."""
    return "".join(f"{key}={value}\n" for key, value in values.items())
