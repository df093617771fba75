"""Made-up statements, through the observer's own PHP and then through both judges."""

import json
import subprocess
from importlib.resources import files
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deploykit.rollout.migrating.statements import observer_settings
from deploykit.schema import log, plain
from deploykit.schema.changes import UNJUDGED
from tests.lab.migrating import migrating
from tests.lab.processes import spawn
from tests.lab.support import write

QUICK = settings(derandomize=True, max_examples=150, deadline=None, database=None)
DRIVERS = st.sampled_from(["sqlite", "mysql", "pgsql"])
BEFORE = tuple(log.Part("column", "orders", it, "integer", True, False) for it in ("id", "total"))
_PIECES = ["'", '"', "`", "\\", ";", ",", "--", "#", "/*", "*/", "$$", "(", ")", "\n", " ", "é"]
TEXTS = st.lists(st.sampled_from([*_PIECES, "drop table orders", "not null", "default"])).map(
    "".join
)
_READER = """
require $argv[1];
$settings = json_decode(fgets(STDIN));
while ($line = fgets(STDIN)) {
    [$sql, $driver] = json_decode($line);
    echo json_encode(array_column(Deploykit\\Observer\\statements($sql, $driver, $settings), 0));
    echo "\\n";
}"""


@pytest.fixture(scope="module")
def verdict(php, tmp_path_factory):
    """Gives the harms of a text that ran, what a host alone says, and the log."""
    argv = [php, "-r", _READER, files("deploykit.rollout.migrating") / "observer/sql.php"]
    with (
        migrating(tmp_path_factory.mktemp("shop"), php) as app,
        spawn(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as reader,
    ):
        print(json.dumps(observer_settings("")), file=reader.stdin)

        def of(sql, driver):
            print(json.dumps([sql, driver]), file=reader.stdin, flush=True)
            records = [
                log.Header(log.FORMAT),
                log.Attached(synced=True),
                log.Connection(1, driver, BEFORE),
                log.Statement(1, 1, "m", json.loads(reader.stdout.readline()), tentative=False),
                log.Outcome((1,), "done"),
            ]
            lines = msgspec.json.Encoder().encode_lines(records).decode()
            write(Path(app.paths.state, "migrations/made-up"), lines)
            text, judgement, alone = app.read("made-up")
            return judgement.harms, alone, text

        yield of


def literal(text, driver):
    text = text.replace("\\", "\\\\") if driver == "mysql" else text
    return "'hunter2" + text.replace("'", "''") + "'"


def name(text, driver):
    mark = "`" if driver == "mysql" else '"'
    return mark + "x" + text.replace(mark, mark * 2) + mark


def comment(text):
    return f"/* {text.replace('*', '')} */ -- {text.replace(chr(10), '')}\n"


@QUICK
@given(DRIVERS, TEXTS, TEXTS, TEXTS)
def test_nothing_in_a_name_a_literal_or_a_comment_makes_or_hides_a_harm(verdict, driver, a, b, c):
    column = f"{name(a, driver)} text {comment(b)} NOT NULL default {literal(c, driver)}"
    add = f"{comment(c)} ALTER TABLE orders ADD {column}"

    harms, alone, text = verdict(add, driver)
    assert (harms, alone) == ((), "additions") and "hunter2" not in text
    assert verdict(f"{add}, drop total, add {column}", driver)[0] == ("drops orders.total",)
    assert verdict(f"{add};drop table orders;{add}", driver)[0] == ("drops the table orders",)
    [harm] = verdict(f"alter table orders add {name(a, driver)} int not null", driver)[0]
    assert harm.endswith("as NOT NULL with no default")


WORDS = """add column drop total extra int not null default ? , ( ) constraint index rename to
    primary key modify change alter set type if exists orders __temp__orders check . ; '"""
STARTS = ["alter table orders", "alter table orders add", "create table", "drop table", "delete"]


@QUICK
@given(DRIVERS, st.sampled_from(STARTS), st.lists(st.sampled_from(WORDS.split()), max_size=12))
def test_any_text_is_judged_and_a_host_alone_agrees_on_what_is_plain(verdict, driver, start, words):
    harms, alone, text = verdict(" ".join([start, *words]), driver)
    plainly = all(plain.matches(plain.HARMLESS, sql) for sql in log.parse(text)[3].sql)
    assert (alone == "additions") == plainly and not (plainly and harms)


REQUIRED = "adds orders.a as NOT NULL with no default"
ALTER = "alter table orders"


@pytest.mark.parametrize(
    ("driver", "sql", "harm"),
    [
        ("mysql", "select 1 /*!50000 ; drop table orders */", UNJUDGED),
        ("mysql", "select 1--1; drop table orders", "drops the table orders"),
        ("mysql", "rename table fresh to b, orders to c", "renames the table orders"),
        ("mysql", "create or replace table orders (a int)", "replaces the table orders"),
        ("mysql", f"{ALTER} change total sum int", "renames orders.total"),
        ("mysql", f"{ALTER} add a int not null default null", REQUIRED),
        ("mysql", f"{ALTER} add a int not null references b (c) on delete set default", REQUIRED),
        ("mysql", f"{ALTER} add a int; {ALTER} modify a int not null", REQUIRED),
        ("mysql", f"{ALTER} add a int not null; {ALTER} modify a int null", None),
        ("mysql", f"{ALTER} add a int not null, algorithm=instant, drop a", None),
        ("mysql", "drop table if exists elsewhere.fresh", "drops the table elsewhere.fresh"),
        ("mysql", "call tidy('hunter2')", UNJUDGED),
        ("pgsql", "do $x$ begin drop table orders; end $x$", UNJUDGED),
        ("pgsql", r"select '\'; drop table orders; --'", "drops the table orders"),
        ("pgsql", r"select E'\'; drop table orders; --', $$;drop$$", None),
        ("pgsql", "create table if not exists orders (); drop table orders", "drops the table"),
        ("pgsql", "drop table fresh, public.orders cascade", "drops the table public.orders"),
        ("pgsql", f"{ALTER} add a int; {ALTER} alter a set not null", REQUIRED),
        ("pgsql", f"{ALTER} add a int default 1; {ALTER} alter a set not null", None),
        ("pgsql", f"{ALTER} add a int not null default 1, alter a drop default", REQUIRED),
        ("pgsql", f"{ALTER} add a int default 1; {ALTER} alter a drop default", None),
        ("pgsql", "update pg_attribute set attname = 'a'", UNJUDGED),
        ("pgsql", "alter type state rename value 'a' to 'b'", "changes the type state"),
        ("sqlite", "drop table [orders]", "drops the table orders"),
        ("sqlite", "delete from sqlite_master where name = 'orders'", UNJUDGED),
    ],
)
def test_sql_written_by_hand(verdict, driver, sql, harm):
    harms = verdict(sql, driver)[0]
    assert [it[: len(harm or "")] for it in harms] == ([harm] if harm else [])
