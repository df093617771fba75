"""The site that 0.3.0 deployed to: how it starts, and how its state is saved and put back.

0.3.0 deployed release 2. A person then paused the queue `mail`, and jobs gathered on it. Release 3
renamed the job Old to Fresh and deleted the job Gone, whose waiting jobs were parked.
"""

import json
import re
import time
from datetime import datetime, timedelta
from pathlib import Path

from tests.lab import apps
from tests.lab.database_fleet import SQLITE_FOR_SEVERAL_WRITERS, DatabaseFleet
from tests.lab.fleet import Fleet
from tests.lab.host import hand_over
from tests.lab.support import write

STORES = ("redis", "database")
HOST = "host1"
WHO = "deploy@lab"
RENAMES = {r"App\Jobs\Old": r"App\Jobs\Fresh"}
MAIL_JOBS = {"Old": [1, 2], "Gone": [3, 4], "Stamp": [5]}
_TABLES = ("jobs", "cache")
# Laravel's and the lab's own files, and the git mirror, which is of this run's repository.
_NOT_SAVED = re.compile(r"shared/|releases/1/|\.deploykit/git/|.*/bootstrap/cache/\w+\.php")


def new_fleet(store, root, databases):
    options = {"hosts": 1, "workers": 1, "queues": ("default,mail",)}
    files = apps.job("Old") | apps.job("Gone")
    if store == "redis":
        return Fleet(root, files=files, **options)
    return DatabaseFleet(
        root,
        databases.create("sqlite"),
        work="--queue={queues} --sleep=0.2",
        files=files | SQLITE_FOR_SEVERAL_WRITERS,
        **options,
    )


def commit_releases(fleet):
    """The commit of each release, by its name."""
    return {
        "1": fleet.git("rev-parse", "HEAD").decode().strip(),
        "2": fleet.commit(),
        "3": fleet.commit(apps.job("Fresh"), delete=["app/Jobs/Old.php", "app/Jobs/Gone.php"]),
    }


def save(fleet, store, commits):
    """Writes all that is not in git. Each run has its own commits, so those get placeholders."""
    state = {"saved_at": int(time.time()), "files": dict(_files(fleet, commits))}
    if store == "redis":
        state["keys"] = [dict(_keys(client)) for client in (fleet.redis, fleet.cache)]
    else:
        state["rows"] = {it: fleet.sql(f"SELECT * FROM {it}") for it in _TABLES}
    text = json.dumps(state, indent=1)
    for name, value in _placeholders(commits).items():
        text = text.replace(value, name)
    write(_fixture(store), text + "\n")


def restore(fleet, store):
    """Makes a new fleet what the saved one was, as if 0.3.0 had left it a minute ago."""
    commits = commit_releases(fleet)
    text = _brought_up_to_date(_fixture(store).read_text())
    for name, value in _placeholders(commits).items():
        text = text.replace(name, value)
    state = json.loads(text)

    fleet.run(HOST, "supervisorctl", "stop", "all", user="root")
    for release in ("2", "3"):
        fleet.stage(release, commits[release])
    for name, saved in state["files"].items():
        _put_file(fleet.shop(HOST) / name, saved)
    hand_over(fleet.shop(HOST))
    for client, keys in zip((fleet.redis, fleet.cache), state.get("keys", ()), strict=False):
        for key, saved in keys.items():
            _put_key(client, key, **saved)
    for table, rows in state.get("rows", {}).items():
        for row in rows:
            fleet.sql(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *row)
    fleet.start_workers()


def _fixture(store):
    return Path(__file__).with_name(f"{store}.json")


def _placeholders(commits):
    return {f"<commit {name}>": it for name, it in commits.items()}


def _brought_up_to_date(text):
    """Moves the saved run's times, so that no result depends on the day on which the test runs."""
    saved_at = json.loads(text)["saved_at"]
    shift = int(time.time()) - 60 - saved_at

    def unix(found):
        seconds = int(found[0])
        return str(seconds + shift if abs(seconds - saved_at) < 3600 else seconds)

    def iso(found):
        return f"{datetime.fromisoformat(found[0]) + timedelta(seconds=shift):%Y-%m-%dT%H:%M:%SZ}"

    return re.sub(r"[\d-]{10}T[\d:]{8}Z", iso, re.sub(r"(?<![\d.])\d{10}", unix, text))


def _files(fleet, commits):
    shop = fleet.shop(HOST)
    in_git = {
        f"releases/{release}/{name}": fleet.git("show", f"{commit}:{name}")
        for release, commit in commits.items()
        for name in fleet.git("ls-tree", "-r", "--name-only", commit).decode().splitlines()
    }
    for path in sorted(shop.rglob("*")):
        name = str(path.relative_to(shop))
        if _NOT_SAVED.match(name):
            continue
        if path.is_symlink():
            yield name, {"link": str(path.readlink())}
        elif path.is_file() and path.read_bytes() != in_git.get(name):
            yield name, {"mode": f"{path.stat().st_mode & 0o777:o}", "text": path.read_text()}


def _put_file(path, saved):
    path.unlink(missing_ok=True)
    if "link" in saved:
        path.symlink_to(saved["link"])
    else:
        write(path, saved["text"])
        path.chmod(int(saved["mode"], 8))


def _keys(client):
    """Each with the command that writes it again."""
    for key in sorted(client.keys()):
        match client.type(key):
            case b"string":
                command, values = "SET", [client.get(key)]
            case b"list":
                command, values = "RPUSH", client.lrange(key, 0, -1)
            case b"set":
                command, values = "SADD", sorted(client.smembers(key))
            case b"zset":
                members = client.zrange(key, 0, -1, withscores=True, score_cast_func=bytes)
                command, values = "ZADD", [it for pair in members for it in reversed(pair)]
            case other:
                raise NotImplementedError(f"{key} is a {other}")
        values = [it.decode() for it in values]
        yield key.decode(), {"command": command, "values": values, "ttl": client.ttl(key)}


def _put_key(client, key, command, values, ttl):
    client.execute_command(command, key, *values)
    if ttl > 0:
        client.expire(key, ttl)
