"""A queue whose jobs cannot be read without taking them, such as SQS or Beanstalkd."""

from collections.abc import Iterator

from deploykit.app.client import Probe, ProbeError
from deploykit.errors import Refused
from deploykit.facts import Page, QueueConnection


class OpaqueReader:
    """It gives no jobs. Only `count` contacts the queue, and only a move needs that."""

    def __init__(self, probe: Probe, connection: QueueConnection) -> None:
        self.names = [connection.name]
        self.queues = {connection.queue}  # those that are known to be in use
        self._probe = probe

    def unread(self) -> Iterator[Page]:
        return iter(())

    def count(self) -> int:
        [name] = self.names
        try:
            return self._probe.ask("queue_size", int, connection=name, queues=sorted(self.queues))
        except ProbeError as error:
            raise Refused(
                f"The jobs of the queue connection '{name}' could not be counted: {error}",
                fix="Check that `php artisan queue:monitor` works for that connection.",
            ) from None

    def close(self) -> None:
        """The connection is the probe's."""
