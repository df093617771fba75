"""Running the migrations under an observer, and reading the log of statements that it leaves."""

import base64
from importlib.resources import files

import msgspec

from deploykit.agent.gate import BACKUP
from deploykit.agent.steps import Step
from deploykit.playbook import HostSpec
from deploykit.releases.paths import Release, SitePaths
from deploykit.releases.replies import assignments
from deploykit.releases.scripts import command
from deploykit.schema import log, plain
from deploykit.schema.dialects import DIALECTS
from deploykit.shell import Script

LOGS_KEPT = 20
_LOG_BYTES = 8 << 20
_STATEMENT_BYTES = 64 << 10

# No event tells of these, so a migration's source is searched for them. They only ever add a harm.
_WAYS_ROUND = {
    "pdo": r"\bget(?:Raw|Read|Direct)?Pdo\(\s*\)"
    r"(?!\s*(?:;|->(?:quote|getAttribute|lastInsertId)\b))"
    r"|=[^;]*\bget(?:Raw|Read|Direct)?Pdo\(\s*\)\s*;"
    r"|\bgetDoctrine(?:Connection|SchemaManager)\(\s*\)"
    r"(?!\s*->(?:list|introspect|getDatabasePlatform))"
    r"|\bnew\s+\\?(?:PDO|mysqli|SQLite3)\b|\b(?:PDO::|mysqli_|pg_p?)connect\(",
    "process": r"(?<![\w$>:])(?<!function )"
    r"(?:exec|shell_exec|system|passthru|proc_open|popen|pcntl_fork)\("
    r"|\bProcess::|\bnew\s+[\w\\]*\bProcess\(",
}

# If the observer cannot be set up the migrations run all the same, and the log shows that.
_MIGRATE = r"""
observer=$logs/.$run.php
observe() {
  (umask 002; mkdir -p "$logs") &&
    (umask 077; : >> "$logs/$run"; printf %s "$program" > "$observer") &&
    chmod 600 "$logs/$run" && printf '%s\n' "$header" >> "$logs/$run" &&
    DEPLOYKIT_PREPEND=$(php -d display_errors=0 -r "$look" -- "$observer")
}
set --
if observe 2>/dev/null; then
  export DEPLOYKIT_PREPEND
  set -- -d "auto_prepend_file=$observer"
fi
ls -t "$logs" 2>/dev/null | grep -Fvx -- "$run" | tail -n "+$kept" | while read -r old; do
  rm -f "$logs/$old" 2>/dev/null || :
done
exec php "$@" artisan migrate --force --no-interaction
"""
# The host may have a file of its own to prepend, or an open_basedir that hides ours.
_LOOK = 'echo ini_get("auto_prepend_file"); exit((int) ! is_readable($argv[1]));'


def observed_migrate(
    paths: SitePaths, release: Release, spec: HostSpec, env: dict[str, str], run_id: str
) -> Script:
    """`php artisan migrate --force --no-interaction`, with a log. Use each `run_id` once."""
    values = assignments(
        logs=_logs(paths),
        run=run_id,
        kept=str(LOGS_KEPT),
        header=msgspec.json.encode(log.Header(log.FORMAT)).decode(),
        look=_LOOK,
        program=_observer(f"{_logs(paths)}/{run_id}"),
    )
    return command(paths, release, spec, values + _MIGRATE, env)


def read_statements(paths: SitePaths, run_id: str) -> Step:
    """For when the migrations have ended. Give its result to `parse_statements`."""
    return {"do": "statement_log", "path": f"{_logs(paths)}/{run_id}"}


def parse_statements(result: object) -> log.Log | None:
    """What `judge` takes. None stands for a log that is missing or cannot be read."""
    return log.parse(result if isinstance(result, str) else None)


def only_additions_step(paths: SitePaths, run_id: str) -> Step:
    """Gives "additions" only where `judge` would find no harm, and otherwise "other"."""
    return {
        "do": "only_additions",
        "path": f"{_logs(paths)}/{run_id}",
        "format": log.FORMAT,
        "records": [
            *("header", "attached", "connection", "statement"),
            *("outcome", "applied", "changed", "end"),
        ],
        "required": log.Part._fields.index("required"),
        "harmless": [_from_start(pattern) for pattern in plain.HARMLESS],
        "control": _from_start(plain.TRANSACTION_CONTROL),
        "undoing": [driver for driver, dialect in DIALECTS.items() if dialect.undoes_ddl],
    }


def _logs(paths: SitePaths) -> str:
    return f"{paths.state}/migrations"


def _from_start(pattern: str) -> str:
    return f"~{pattern}~Ai"


def observer_settings(path: str) -> dict[str, object]:
    return {
        "log": path,
        "logBytes": _LOG_BYTES,
        "statementBytes": _STATEMENT_BYTES,
        "ungated": BACKUP,
        "quoting": {driver: f"~{it.quoting}~s" for driver, it in DIALECTS.items()},
        "catalog": {driver: it.catalog for driver, it in DIALECTS.items()},
        "reads": [_from_start(pattern) for pattern in plain.READS],
        "writes": [_from_start(pattern) for pattern in plain.WRITES],
        "waysRound": {why: f"~{pattern}~i" for why, pattern in _WAYS_ROUND.items()},
    }


def _observer(path: str) -> str:
    sources = files(__package__).joinpath("observer")
    program = "".join(
        sources.joinpath(f"{name}.php").read_text(encoding="utf-8").removeprefix("<?php")
        for name in ("sql", "log", "session", "observer", "main")
    )
    encoded = base64.b64encode(msgspec.json.encode(observer_settings(path))).decode()
    return "<?php" + program.replace("@SETTINGS@", encoded)
