"""After the switch, each queue that had a worker still has one, or is empty."""

import pytest

from tests.lab.fleet import Fleet
from tests.lab.scripts import everywhere, link
from tests.lab.support import APP, DEPLOY_PATH
from tests.scenarios.test_guard import guard, stage
from tests.scenarios.test_stranding import delay_a_job


def on_queue(name):
    config = (APP / "config/queue.php").read_text()
    return {"config/queue.php": config.replace("'queue' => 'default'", f"'queue' => '{name}'")}


@pytest.fixture(scope="module")
def shared_fleet(root):
    program = {"command": f"php {DEPLOY_PATH}/current/artisan queue:work --sleep=0.2"}
    with Fleet(root, hosts=1, workers=1, program=program) as fleet:
        yield fleet


def serve(fleet, queue):
    """The queue that had the worker until now is empty, and so may be retired."""
    fleet.commit(on_queue(queue))
    result = fleet.deploy()
    assert result.exit_code == 0 and "No worker takes jobs from redis:" in result.stderr, result


def assert_reported(result, queue):
    assert result.exit_code == 6, result
    assert f"No worker is left for 1 waiting job on redis:{queue}" in result.json["error"]["cause"]


def test_a_queue_that_a_hook_takes_the_worker_from_is_reported(fleet):
    serve(fleet, "hooked")
    delay_a_job(fleet, "hooked")

    result = fleet.deploy(hooks={"before_switch": ["sed -i s/hooked/other/ config/queue.php"]})

    assert_reported(result, "hooked")


def test_so_is_one_that_another_tools_release_leaves(fleet):
    serve(fleet, "first")
    delay_a_job(fleet, "first")
    script = everywhere(fleet, link(stage(fleet, on_queue("second"))))
    assert_reported(guard(fleet, "--run", script).wait(), "first")

    delay_a_job(fleet, "second")
    script = everywhere(fleet, link(stage(fleet, on_queue("third"))))
    assert guard(fleet, "--begin", "--for", "2m").wait().exit_code == 0
    assert fleet.launch("sh", "-c", script).wait().exit_code == 0
    assert_reported(guard(fleet, "--end").wait(), "second")
