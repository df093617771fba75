"""What status, pause and resume say."""

import shlex

from deploykit.cli.views import operating as views
from deploykit.cli.watching import fitted
from deploykit.fleet.pauses import Pause
from deploykit.workflows.operating.overview import QueueState
from deploykit.workflows.operating.pausing import Switched
from deploykit.workflows.operating.status import HostStatus, Status

ODD = Pause(queue="redis:big $mail's", by="artisan")


def said(action, queue, **fields):
    done = Switched(action=action, queue=queue, pauses=(ODD,), **fields)
    return "\n".join(line.plain for line in views.switched(done, None))


def test_the_command_that_lifts_a_pause_can_be_pasted_into_a_shell():
    for text in (said("pause", ODD.queue), said("resume", None, changed=False)):
        assert shlex.split(text.split("`")[1]) == ["deploykit", "resume", "--queue", ODD.queue]


def test_one_drained_queue_is_not_taken_for_all():
    assert "None of its jobs is running" in said("pause", ODD.queue, drained=True)


def test_a_watch_of_many_queues_keeps_the_pauses_lock_and_problems_in_view():
    queues = tuple(QueueState(queue=f"redis:q{n}") for n in range(40))
    hosts = (HostStatus(host="web1"),)
    now = Status(at="", hosts=hosts, queues=queues, pauses=(ODD,), problems=("It is odd.",))
    whole = list(views.status(now, 80))
    shown = [line.plain for line in fitted(whole, 23)]

    assert len(shown) == 23
    assert shown[-6:] == [line.plain for line in whole[-6:]]
    assert f"{40 - sum('redis:q' in line for line in shown)} more lines" in shown[-7]
    assert fitted(whole, len(whole)) == whole
