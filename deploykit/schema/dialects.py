"""What differs between databases, as data for the observer of a migration.

The observer writes each statement in one normal form, which is all that the rules see: ASCII
tokens with one space between them, no comments, `?` for every literal, and quoted names as
"percent%2Dencoded". A text that cannot be read with certainty becomes the statement `?`.
"""

from typing import NamedTuple


class Dialect(NamedTuple):
    quoting: str  # a pattern with the groups `name`, `comment`, `literal` and `unreadable`
    catalog: str  # a query whose rows are `log.Part`s
    undoes_ddl: bool


def _quoted(mark: str, *, backslash: bool = False) -> str:
    if backslash:
        return rf"{mark}(?:[^{mark}\\]++|\\.|{mark}{mark})*+{mark}"
    return rf"{mark}(?:[^{mark}]++|{mark}{mark})*+{mark}"


def _quoting(names: list[str], comments: list[str], literals: list[str]) -> str:
    groups = {"name": names, "comment": comments, "literal": literals}
    groups["unreadable"] = [r"""['"`]|/\*|(?<![\w$])\$\w*\$"""]  # opened, and not matched above
    return "|".join(f"(?P<{group}>{'|'.join(ways)})" for group, ways in groups.items())


_COMMENT_TEXT = r"(?:[^*]++|\*(?!/))*+\*/"

_SQLITE = Dialect(
    _quoting(
        [_quoted('"'), _quoted("`"), r"\[[^\]]*+\]"],
        [r"--[^\n]*+", rf"/\*{_COMMENT_TEXT}"],
        [_quoted("'")],
    ),
    """
    with t as (select name from sqlite_master where type = 'table'
        and name not like 'sqlite!_%' escape '!' and sql not like 'create virtual%')
    select 'table', name, '', '', 0, 0 from sqlite_master
        where type in ('table', 'view') and name not like 'sqlite!_%' escape '!'
    union all select 'column', t.name, c.name, lower(c.type), not c."notnull" and not c.pk,
        c."notnull" and not c.hidden and upper(coalesce(c.dflt_value, 'null')) = 'NULL'
        and not (c.pk and lower(c.type) = 'integer') from t, pragma_table_xinfo(t.name) c
    union all select 'primary key', t.name, c.name, '', 0, 0
        from t, pragma_table_xinfo(t.name) c where c.pk
    union all select 'foreign key', t.name, k."from", k."table", 0, 0
        from t, pragma_foreign_key_list(t.name) k
    union all select 'index', tbl_name, name, '', 0, 0 from sqlite_master
        where type = 'index' and sql is not null
    """,
    undoes_ddl=True,
)

_MYSQL = Dialect(
    _quoting(
        [_quoted("`")],
        # The server runs what is inside /*! */ and /*M! */.
        [r"(?:#|--(?=[\x00-\x20]|$))[^\n]*+", rf"/\*(?!M?!){_COMMENT_TEXT}"],
        [_quoted("'", backslash=True), _quoted('"', backslash=True)],
    ),
    """
    select 'column', table_name, column_name, column_type, is_nullable = 'YES',
        is_nullable = 'NO' and column_default is null
        and lower(extra) not regexp 'auto_increment|generated'
    from information_schema.columns where table_schema = database()
    """,
    undoes_ddl=False,
)

_POSTGRES = Dialect(
    _quoting(
        [_quoted('"')],
        [r"--[^\n\r]*+", r"/\*(?:[^*/]++|\*(?!/)|/(?!\*))*+\*/"],  # not one that nests
        [
            r"(?<![\w$])[eE]" + _quoted("'", backslash=True),
            _quoted("'"),
            r"(?<![\w$])(?P<tag>\$\w*\$)(?:[^$]++|(?!(?P=tag))\$)*+(?P=tag)",
        ],
    ),
    """
    select 'column', c.relname, a.attname, n.nspname || ' ' || format_type(a.atttypid, a.atttypmod),
        (not a.attnotnull)::int, (a.attnotnull and not a.atthasdef and a.attidentity = '')::int
    from pg_catalog.pg_class c
        join pg_catalog.pg_namespace n on n.oid = c.relnamespace
        join pg_catalog.pg_attribute a on a.attrelid = c.oid and a.attnum > 0 and not a.attisdropped
    where c.relkind in ('r', 'p', 'v', 'm', 'f') and n.nspname !~ '^(pg_|information_schema$)'
    """,
    undoes_ddl=True,
)

DIALECTS = {"sqlite": _SQLITE, "mysql": _MYSQL, "mariadb": _MYSQL, "pgsql": _POSTGRES}
