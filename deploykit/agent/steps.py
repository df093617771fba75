"""The steps that an agent can carry out. `php/steps.php` names the handler of each."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from deploykit.app.question import Question
from deploykit.shell import Script

Step = dict[str, Any]
Steps = Sequence[Step]

STORE = "store"  # the app that reaches the cache and the queue that the live workers use
CANDIDATE = "candidate"  # the release that is to go live
STORE_SECONDS = 10


def when_alone(*steps: Step) -> Step:
    """What to attempt, and then end, at the end of input or after too long a silence."""
    return {"do": "when_alone", "steps": steps}


def when_left(*steps: Step, log: str = "", room: int = 0) -> Step:
    """What to attempt before `when_alone`, without waiting for the work in hand. From then on,
    `room` bytes of what scripts print go to `log`."""
    return {"do": "when_left", "steps": steps, "log": log, "room": room}


def before_leaving(*steps: Step) -> Step:
    """What to attempt after `when_alone`, whichever run on this agent has set that last."""
    return {"do": "before_leaving", "steps": steps}


def attempt(*steps: Step) -> Step:
    return {"do": "attempt", "steps": steps}


def branch(on: Step | str, **cases: Steps) -> Step:
    """Gives the value, and the results of the steps that it chose."""
    return {"do": "branch", "on": on, "cases": cases}


def in_order(*steps: Step) -> Step:
    """One step made of several. The first that fails ends it."""
    return branch("now", now=steps)


def rescue(*steps: Step, otherwise: Steps) -> Step:
    """Attempts `otherwise` if one of the steps fails. Gives that error, or None."""
    return {"do": "rescue", "steps": steps, "otherwise": otherwise}


def or_none(*steps: Step) -> Step:
    """Gives the last step's value, or None if one fails."""
    return {"do": "or_none", "steps": steps}


def expect(*steps: Step, like: str = ".*", unlike: str = "(?!)") -> Step:
    """Gives the last step's value. It fails unless that, as text or JSON, fits the patterns."""
    return {"do": "expect", "steps": steps, "pattern": f"(?!(?:{unlike})$)(?:{like})"}


def persist(step: Step, *done: object, seconds: float) -> Step:
    """Repeats a step that works in slices. It rides out a failure for `seconds`, then fails."""
    return until(step, *done, failing_for=seconds, in_slices=True) | {"rethrow": True}


def until(
    step: Step,
    *among: object,
    failing_for: float,
    otherwise: object = None,
    in_slices: bool = False,  # each run does a part of the work, so the next follows at once
) -> Step:
    return {
        "do": "until",
        "step": step,
        "among": among,
        "seconds": failing_for,
        "otherwise": otherwise,
        "in_slices": in_slices,
    }


def poll(step: Step, wanted: object, seconds: float) -> Step:
    """Gives the step's last value."""
    return {"do": "poll", "step": step, "wanted": wanted, "seconds": seconds}


def once(name: str, step: Step) -> Step:
    return {"do": "once", "name": name, "step": step}


def within(seconds: float, *steps: Step) -> Step:
    return {"do": "within", "seconds": seconds, "steps": steps}


def every(name: str, seconds: float, *steps: Step) -> Step:
    return {"do": "every", "name": name, "seconds": seconds, "steps": steps}


def stop(timer: str) -> Step:
    return every(timer, 0)


def run(
    script: Script, *, stream: bool = False, check: bool = False, interruptible: bool = True
) -> Step:
    return {
        "do": "run",
        "script": script,
        "stream": stream,
        "check": check,
        "interruptible": interruptible,
    }


def in_turn(row: str, step: Step) -> Step:
    """Runs after the steps of its row that were sent before. Gives None if a script has failed."""
    return {"do": "in_turn", "row": row, "step": step}


def interrupt() -> Step:
    return {"do": "interrupt"}


def start_probe(name: str, folder: str, env: Mapping[str, str]) -> Step:
    return {"do": "start_probe", "name": name, "folder": folder, "env": env}


def ask(app: str, question: Question[Any], seconds: float = STORE_SECONDS) -> Step:
    return {
        "do": "ask",
        "probe": app,
        "question": question.name,
        "seconds": seconds,
        "arguments": question.arguments,
    }


def ask_store(question: Question[Any]) -> Step:
    return ask(STORE, question)


def lock(path: str, holder: str, seconds: float) -> Step:
    return {"do": "lock", "path": path, "holder": holder, "seconds": seconds}


def hold_file(path: str, holder: str, *, mark: str) -> Step:
    return {"do": "hold_file", "path": path, "holder": holder, "mark": mark}


def receive(path: str, data: bytes) -> Step:
    return {"do": "receive", "path": path, "bytes": data}


def append(path: str, entry: object) -> Step:
    return {"do": "append", "path": path, "entry": entry}


def keep(path: str, text: str) -> Step:
    """Adds to a private file that outlives the agent."""
    return {"do": "keep", "path": path, "text": text}


def put(path: str, content: object) -> Step:
    """Writes JSON that any user may read, whole or not at all, and to last through a power cut."""
    return {"do": "put", "path": path, "content": content}


def read_all(folder: str) -> Step:
    """Gives the name and the text of each of its JSON files."""
    return {"do": "read_all", "folder": folder}


def extend(path: str, seconds: float) -> Step:
    return {"do": "extend", "path": path, "seconds": seconds}


def try_link(path: str) -> Step:
    return {"do": "try_link", "path": path}


def remove(path: str) -> Step:
    return {"do": "remove", "path": path}


def wrap(path: str, *, backup: str, wrapper: str, placeholder: str) -> Step:
    return {
        "do": "wrap",
        "path": path,
        "backup": backup,
        "wrapper": wrapper,
        "placeholder": placeholder,
    }


def unwrap(path: str, *, backup: str, spare: Mapping[str, object] | None = None) -> Step:
    """`spare` keeps it while the folder `holds` has any, and in `current` for the lease `watch`.
    Elsewhere it also keeps it `always`, or `while` a process runs, `unless` that is so named."""
    return {"do": "unwrap", "path": path, "backup": backup, "spare": spare}


def processes(pattern: str, *, sudo: bool = False) -> Step:
    return {"do": "processes", "pattern": pattern, "sudo": sudo}


def every_process() -> Step:
    """Without their ancestors."""
    return {"do": "every_process"}


def ended(pids: Iterable[int]) -> Step:
    return {"do": "ended", "pids": list(pids)}


def await_exit(
    pattern: str, *, unless_named: str, but: Iterable[int], seconds: float, meanwhile: Steps
) -> Step:
    return {
        "do": "await_exit",
        "pattern": pattern,
        "unless": unless_named,
        "except": list(but),
        "meanwhile": meanwhile,
        "seconds": seconds,
    }


def terminate_sleepers(pattern: str, pids: Iterable[int], *, unless: Step) -> Step:
    return {
        "do": "signal_sleepers",
        "pattern": pattern,
        "pids": list(pids),
        "unless": unless,
        "signal": 15,
    }


def knock(*paths: str) -> Step:
    return {"do": "knock", "paths": paths}


def fetch(url: str, seconds: float, **options: object) -> Step:
    """`options` are those of PHP's HTTP streams."""
    return {"do": "fetch", "url": url, "options": {"timeout": seconds, **options}}
