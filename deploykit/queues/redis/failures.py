"""What to say of each of redis-py's errors, and which of them are worth waiting out."""

import re
import ssl

from redis import exceptions as errors

from deploykit.errors import HostLost, Refused
from deploykit.facts import RedisServer

_ELSEWHERE = errors.AskError | errors.TryAgainError | errors.ClusterDownError
_ABOUT_A_PASSWORD = re.compile(r"\bAUTH\b|invalid password", re.IGNORECASE)


class DialFailed(errors.ConnectionError):
    """The host could not connect. Its cause tells why."""


class Unavailable(Refused):
    """In a cluster, another node may answer, or this one a little later."""


class AcrossSlots(Refused):
    """The server is in cluster mode, whatever the app calls it."""


def passes(error: BaseException) -> bool:
    """Whether this is how a server looks while it restarts."""
    if isinstance(error, DialFailed):
        return isinstance(
            error.__cause__, ConnectionRefusedError | ConnectionResetError | ssl.SSLEOFError
        )
    full = str(error).startswith("max number of clients")
    return full or isinstance(error, errors.BusyLoadingError) or is_cut_off(error)


def is_cut_off(error: BaseException) -> bool:
    """redis-py counts some replies among its connection errors, but those have a code."""
    return isinstance(error, errors.ConnectionError) and not error.status_code


def explain(server: RedisServer, error: errors.RedisError) -> Refused:
    where, said = f"Redis at {server.address}", _said(error)
    cause = error.__cause__ if isinstance(error, DialFailed) else error
    if isinstance(cause, ConnectionAbortedError):
        return HostLost(f"Cannot read {where}: {said}.", fix="Check the network, and try again.")
    if isinstance(cause, PermissionError):
        return Refused(
            f"Cannot reach {where}: {said}.",
            fix="deploykit reads the queues through the SSH connection. Set `AllowTcpForwarding "
            f"local` in sshd_config, and allow {server.host}:{server.port} in any PermitOpen "
            "there or in authorized_keys.",
        )
    if isinstance(error, errors.AuthenticationError) or (
        error.status_code == "ERR" and _ABOUT_A_PASSWORD.search(said)
    ):
        what = "refused the app's password" if server.password else "wants a password"
        return Refused(
            f"{where} {what}.",
            fix="Correct REDIS_PASSWORD, and REDIS_USERNAME if it has one, in the app's .env.",
        )
    if isinstance(error, errors.NoPermissionError):
        more = "+cluster|slots" if server.cluster else "+select"
        return Refused(
            f"{where} does not let the app's user read the queues: {said}.",
            fix=f"Grant that user +@read +@scripting {more} on the queues' keys.",
        )
    if "cluster support disabled" in said:
        return Refused(
            f"{where} is listed under `clusters`, but is not in cluster mode.",
            fix="deploykit does not read queues that the client shards. Give the queue a plain "
            "connection in config/database.php.",
        )
    if isinstance(error, errors.ClusterCrossSlotError):
        return AcrossSlots(f"{where}: {said}.", fix="Put a hash tag in the queues' names.")
    if isinstance(cause, ssl.SSLError):
        return Refused(
            f"TLS with {where} failed: {said}.",
            fix="Check that the port speaks TLS. If its certificate is from a private authority, "
            "name that as `cafile` in the connection's `context` in config/database.php.",
        )
    if silent := isinstance(cause, errors.TimeoutError | TimeoutError):
        said = "it does not answer"
    passing = silent or passes(error) or isinstance(error, _ELSEWHERE)
    return (Unavailable if passing else Refused)(
        f"Cannot read {where}: {said}.",
        fix="Check that it is running and that the host can reach it, and check REDIS_HOST, "
        "REDIS_PORT and REDIS_DB in the app's .env.",
    )


def _said(error: errors.RedisError) -> str:
    text, code = str(error), error.status_code
    if isinstance(error, errors.InvalidResponse):
        return "what answers there is not Redis"
    if is_cut_off(error):
        cause = error.__cause__ or "it closed the connection"
        text = str(getattr(cause, "strerror", None) or cause)
    elif code and code not in ("ERR", "NOPERM") and not text.startswith(code):
        text = f"{code} {text}"
    # Redis quotes the arguments of a command that it does not know, and AUTH's are secret.
    return text.partition(", with args")[0].rstrip(". ")
