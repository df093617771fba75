"""The ways in which an exchange with a server fails, and what to say of each."""

import re
import ssl

from deploykit.errors import HostLost, Refused
from deploykit.facts import RedisServer

_ELSEWHERE = ("ASK", "MOVED", "TRYAGAIN", "CLUSTERDOWN", "MASTERDOWN")
_ABOUT_A_PASSWORD = re.compile(r"\bAUTH\b|invalid password", re.IGNORECASE)


class Failure(Exception):
    pass


class DialFailed(Failure):
    """Its cause tells why."""


class Dropped(Failure):
    pass


class Silent(Failure):
    pass


class Denied(Failure):
    """The server replied with an error."""

    def __init__(self, reply: str) -> None:
        self.code, _, text = reply.partition(" ")
        super().__init__(text if self.code in ("ERR", "NOPERM") else reply)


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
    if isinstance(error, Denied):
        return error.code == "LOADING" or str(error).startswith("max number of clients")
    return isinstance(error, Dropped)


def explain(server: RedisServer, error: Failure) -> Refused:
    where = f"Redis at {server.address}"
    cause = error.__cause__ if isinstance(error, DialFailed) else error
    code = error.code if isinstance(error, Denied) else None
    # Redis quotes the arguments of a command that it does not know, and AUTH's are secret.
    said = str(getattr(cause, "strerror", None) or cause).partition(", with args")[0].rstrip(". ")
    if isinstance(cause, ConnectionAbortedError):
        return HostLost(f"Cannot read {where}: {said}.", fix="Check the network, and try again.")
    if isinstance(cause, PermissionError):
        return Refused(
            f"Cannot reach {where}: {said}.",
            fix="deploykit reads the queues through the SSH connection. Set `AllowTcpForwarding "
            f"local` in sshd_config, and allow {server.host}:{server.port} in any PermitOpen "
            "there or in authorized_keys.",
        )
    if code in ("NOAUTH", "WRONGPASS") or (code == "ERR" and _ABOUT_A_PASSWORD.search(said)):
        what = "refused the app's password" if server.password else "wants a password"
        return Refused(
            f"{where} {what}.",
            fix="Correct REDIS_PASSWORD, and REDIS_USERNAME if it has one, in the app's .env.",
        )
    if code == "NOPERM":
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
    if code == "CROSSSLOT":
        return AcrossSlots(f"{where}: {said}.", fix="Put a hash tag in the queues' names.")
    if isinstance(cause, ssl.SSLError):
        return Refused(
            f"TLS with {where} failed: {said}.",
            fix="Check that the port speaks TLS. If its certificate is from a private authority, "
            "name that as `cafile` in the connection's `context` in config/database.php.",
        )
    if silent := isinstance(cause, Silent | TimeoutError):
        said = "it does not answer"
    passing = silent or passes(error) or code in _ELSEWHERE
    return (Unavailable if passing else Refused)(
        f"Cannot read {where}: {said}.",
        fix="Check that it is running and that the host can reach it, and check REDIS_HOST, "
        "REDIS_PORT and REDIS_DB in the app's .env.",
    )
