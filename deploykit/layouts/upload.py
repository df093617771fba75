"""Sending the artifact to a host."""

from collections import deque

from deploykit.agent import steps
from deploykit.agent.client import Reply, StepFailed
from deploykit.errors import Refused
from deploykit.events import Progress
from deploykit.fleet.hosts import Fleet, Host
from deploykit.releases.paths import Release
from deploykit.releases.uploads import upload_path

# Each piece is answered, so a slow link is never taken for a silent host.
PIECE_BYTES = 128 << 10
PIECES_IN_FLIGHT = 16


def upload(fleet: Fleet, host: Host, release: Release) -> None:
    artifact, path = fleet.artifact, upload_path(host.paths, release)
    replies: deque[Reply] = deque()
    try:
        for offset in range(0, artifact.size, PIECE_BYTES):
            if offset % (PIECE_BYTES * PIECES_IN_FLIGHT) == 0:
                fleet.emit(Progress(f"{host.name}: uploading", offset, artifact.size))
            piece = steps.receive(path, artifact.read(offset, PIECE_BYTES))
            replies.append(host.agent.send(piece, ordered=True))
            if len(replies) == PIECES_IN_FLIGHT:
                replies.popleft().result()
        for reply in replies:
            reply.result()
    except StepFailed as error:
        raise Refused(
            f"The artifact could not be uploaded to {host.name}: {error}.",
            fix=f"Check that the disk has room and that the SSH user may write {host.paths.root}.",
        ) from error
