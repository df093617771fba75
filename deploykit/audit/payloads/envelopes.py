"""Opens the JSON that a queue stores, and the rows that go with it."""

from typing import Any

import msgspec

from deploykit.audit.payloads.parsing import CLOSURE, Payload
from deploykit.audit.payloads.shapes import Handler, Held, Sealed, Unreadable
from deploykit.php.unserialize import MAX_BYTES, LimitExceeded, is_name

OBJECT_HANDLER = "Illuminate\\Queue\\CallQueuedHandler@call"
CONTEXT = "illuminate:log:context"


class _Envelope(msgspec.Struct):
    job: str
    data: Any = None
    timeout: Any = None
    context: Any = msgspec.field(name=CONTEXT, default=None)


_decode = msgspec.json.Decoder(_Envelope).decode


def command_of(payload: bytes) -> bytes:
    """Of a job that the sorter has matched."""
    return str(_decode(payload).data["command"]).encode()


def context_entries(context: dict[str, Any]) -> list[tuple[str, bytes]]:
    """The serialized values that Context gave to a job. Only an object's key is given."""
    return [
        (str(key) if "O:" in entry else "", entry.encode())
        for section in context.values()
        if isinstance(section, dict | list)
        for key, entry in (section.items() if isinstance(section, dict) else enumerate(section))
        if isinstance(entry, str)
    ]


def read_payload(raw: bytes) -> Payload:
    """Never raises: what cannot be read becomes a part of the shape."""
    payload = Payload()
    if len(raw) > MAX_BYTES:
        payload.give_up(LimitExceeded(f"it is larger than {MAX_BYTES // 2**20} MB"))
        return payload
    try:
        envelope = _decode(raw)
    except RecursionError:
        payload.parts.add(Unreadable("malformed", "its JSON nests deeper than PHP decodes"))
    except msgspec.ValidationError:
        payload.parts.add(Unreadable("malformed", "it is JSON, but not a Laravel job"))
    except ValueError:
        reason = "it is not JSON (it may be cut short, compressed or packed with igbinary)"
        payload.parts.add(Unreadable("malformed", reason))
    else:
        _read_envelope(envelope, payload)
    return payload


def read_decrypted(payload: Payload, plain: bytes | None, opens_on: frozenset[str]) -> None:
    """Laravel serializes the job, then the encrypter serializes that string again."""
    payload.parts.add(Sealed("encrypted", payload.name, opens_on))
    if plain is not None:
        command = payload.parse(plain)
        if isinstance(command, bytes):
            payload.add_job(payload.parse(command))
        else:
            payload.add_job(None)


def read_batch(options: bytes) -> Payload:
    """The callbacks in a row of `job_batches`."""
    payload = Payload()
    payload.name = CLOSURE  # if its signature is wrong, there is no job's class to blame
    payload.add_batch_options(payload.parse(options))
    return payload


def _read_envelope(envelope: _Envelope, payload: Payload) -> None:
    data = envelope.data if isinstance(envelope.data, dict) else {}
    name, command = data.get("commandName"), data.get("command")
    if isinstance(name, str) and is_name(name):
        payload.name = name
    if type(envelope.timeout) in (int, float):
        payload.timeout = envelope.timeout

    if envelope.job != OBJECT_HANDLER:
        _read_string_job(envelope, payload)
    if envelope.job == OBJECT_HANDLER or (payload.name and isinstance(command, str)):
        if not isinstance(command, str):
            payload.parts.add(Unreadable("malformed", "it holds no command", payload.name))
        elif command.startswith("O:"):
            payload.add_job(payload.parse(command.encode()))
        else:
            payload.encrypted = command

    if isinstance(envelope.context, dict):
        for key, entry in context_entries(envelope.context):
            payload.add_root(payload.parse(entry), context_key=key)


def _read_string_job(envelope: _Envelope, payload: Payload) -> None:
    name, _, method = envelope.job.partition("@")
    method = method or "fire"
    # A container binding may be named with dots and dashes.
    if not is_name(name.replace(".", "").replace("-", "")) or not is_name(method):
        payload.parts.add(Unreadable("malformed", "its job is not the name of a class"))
        return
    types = {dict: "array", list: "array", str: "string", type(None): "null"}
    data = Held(types.get(type(envelope.data), type(envelope.data).__name__))
    payload.parts.add(Handler("string job", name, method, (Held("mixed"), data)))
