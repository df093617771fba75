"""A queue whose jobs cannot be read without taking them, such as SQS or Beanstalkd."""

from collections.abc import Iterator, Sequence

from deploykit.app.client import App, ProbeError
from deploykit.app.questions import about_queues
from deploykit.errors import Refused
from deploykit.facts import Page, QueueConnection
from deploykit.queues.store import Opening, QueueReader, QueueStore


class OpaqueStore(QueueStore):
    @classmethod
    def open(cls, connections: Sequence[QueueConnection], opening: Opening) -> list[QueueReader]:
        in_use = [it for it in connections if it.name in opening.in_use]
        for connection in (it for it in in_use if it.driver == "redis"):
            why = "config/database.php lacks the Redis connection that it names"
            raise unreadable_redis(connection, why)
        return [OpaqueReader(opening.app, connection) for connection in in_use]


def unreadable_redis(connection: QueueConnection, why: str) -> Refused:
    return Refused(
        f"The queue connection '{connection.name}' is in use, but {why}, "
        "so deploykit cannot check the jobs that wait on it.",
        fix="deploykit reads Redis and Valkey queues on one server or a cluster. "
        "Point the connection at such a server in config/queue.php and .env.",
    )


class OpaqueReader:
    """It gives no jobs. Only `count` contacts the queue, and only a move needs that."""

    def __init__(self, probe: App, connection: QueueConnection) -> None:
        self.names = [connection.name]
        self.queues = {connection.queue}  # those that are known to be in use
        self._probe = probe

    def unread(self, sieve: object = None) -> Iterator[Page]:
        return iter(())

    def count(self) -> int:
        [name] = self.names
        try:
            return self._probe.answer(
                about_queues.queue_size(connection=name, queues=sorted(self.queues))
            )
        except ProbeError as error:
            raise Refused(
                f"The jobs of the queue connection '{name}' could not be counted: {error}",
                fix="Check that `php artisan queue:monitor` works for that connection.",
            ) from None

    def close(self) -> None:
        """The connection is the probe's."""
