"""Statements that harm nothing whatever came before them, as patterns for both PCRE and Python.

Each is matched from the start of a statement in normal form (see `dialects`), ignoring case.
"""

import re
from collections.abc import Iterable

NAME = r'(?:"[^" ]++"|[a-z_%][\w$%]*+)'
TABLE = rf"{NAME}(?: \. {NAME})*+"
_END = r"(?![^ ])"  # of a token


def _brackets(depth: int) -> str:
    inner = f"|{_brackets(depth - 1)}" if depth else ""
    return rf"\( (?:(?:[^ ()]++{inner}) )*+\)"


_ITEM = rf"(?:[^ (),]++|{_brackets(8)})"
_REST = rf"(?: {_ITEM})*+"  # of a clause


def _with(words: str) -> str:
    """Further on in the clause, and outside any brackets."""
    return rf"(?: {_ITEM})*? (?:{words}){_END}"


_FILLED = r"(?<!set )default(?! (?:\( )?null\b)|auto_increment|(?:small|big)?serial\d?|generated|as"
# These match what follows the name of a column. An INSERT may leave out an optional one.
NOT_NULL = _with("not null|primary key")
FILLED = _with(_FILLED)
OPTIONAL = rf"(?:(?!{NOT_NULL})|(?={FILLED})){_REST}"

KEY = r"(?:index|key|unique|fulltext|spatial|vector (?:index|key)|primary key|foreign key)"
NOT_A_COLUMN = rf"(?:{KEY}|constraint|check|exclude|partition|period|system|column){_END}"

# Of an ALTER TABLE.
CLAUSE = (
    rf"(?:add(?: column)?+(?: if not exists)?+ (?!{NOT_A_COLUMN}){NAME}{OPTIONAL}"
    rf"|add(?: constraint(?: {NAME})?)? {KEY}{_END}{_REST}"
    r"|(?:algorithm|lock|comment|auto_increment)(?: =)? [\w?]++"
    rf"|validate constraint {NAME})"
)
ALTER_TABLE = r"alter table(?: if exists)?+(?: only(?= ))?+"

_CHANGES_ROWS = r".* (?:insert|update|delete|merge) "
_CATALOG = r'(?:\S+ \. )?"?(?:sqlite_(?:temp_)?(?:master|schema)|pg_\w+|mysql"? \.)'
_ROWS_OF = rf'(?!{_CATALOG}|(?:\S+ \. )?"?__temp__){TABLE}'

# These are not written down.
READS = (
    rf"(?:\( )*(?:select|show|describe|desc|values|pragma){_END}",
    rf"(?:with|explain) (?!{_CHANGES_ROWS})",
)
# Only the groups of these are written down, which still match.
WRITES = (
    rf"((?:insert|replace)(?: ignore| or \w+)? into {_ROWS_OF})",
    rf"(update(?: ignore| or \w+| only)?+ {_ROWS_OF})",
    rf"(delete(?: {NAME})? from {_ROWS_OF})(?: [^ ]++)*? (where|limit|join|using){_END}",
    r'(delete from "?\w*cache(?:_locks)?"?)$',  # how Laravel flushes a cache in the database
    rf"(with){_END}",
)
# A transaction that is ended this way ends behind Laravel's back.
TRANSACTION_CONTROL = rf"(?:begin|start transaction|commit|end|rollback|abort){_END}(?: \w+)?$"
# These leave nothing behind.
SETTINGS = (
    TRANSACTION_CONTROL,
    r"set (?:session |local |@@)?(?:foreign_key_checks|unique_checks|constraints|names|\w*timeout"
    r"|sql_require_primary_key|sql_safe_updates|maintenance_work_mem|time_zone|@\w+) [^,]*$",
    rf"(?:analyze|vacuum|optimize table|lock tables?|unlock tables|savepoint|release){_END}",
)
ADDITIONS = (
    r"create(?: temporary| temp| unlogged| virtual)? table ",
    r"create(?: unique| fulltext| spatial| vector)? index ",
    r"create (?:(?:materialized )?view|sequence|type|domain|extension|schema|database) ",
    rf"{ALTER_TABLE} {TABLE} {CLAUSE}(?: , {CLAUSE})*+$",
    rf"alter type {TABLE} add value ",
    r"comment on ",
)
HARMLESS = (*READS, *WRITES, *SETTINGS, *ADDITIONS)


def matches(patterns: Iterable[str], statement: str) -> bool:
    return any(re.match(pattern, statement, re.IGNORECASE) for pattern in patterns)
