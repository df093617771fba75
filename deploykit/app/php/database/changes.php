<?php

// Changing many rows in few statements. Each function belongs inside a transaction that writes.
//
// An id alone does not say which job a row is, since ids start over after a TRUNCATE.

namespace Deploykit\Probe;

use Illuminate\Database\Query\Builder;

const STATEMENT_ROWS = 150; // SQLite before 3.32 binds 999 values at most
const STATEMENT_BYTES = 256 << 10; // far below any `max_allowed_packet`

/** The values under their keys, in parts that each fit one statement. A huge one goes alone. */
function per_statement(array $values): \Generator
{
    [$part, $bytes] = [[], 0];
    foreach ($values as $key => $value) {
        if ($part && (count($part) === STATEMENT_ROWS || $bytes + strlen($value) > STATEMENT_BYTES)) {
            yield $part;
            [$part, $bytes] = [[], 0];
        }
        $part[$key] = $value;
        $bytes += strlen($value);
    }
    if ($part) {
        yield $part;
    }
}

/** Given many ids, MySQL may scan instead. It would lock every row, and wait for a producer's. */
function only_by_id(Builder $query): Builder
{
    if (! in_array($query->getConnection()->getDriverName(), ['mysql', 'mariadb'], true)) {
        return $query;
    }

    return $query->fromRaw($query->getGrammar()->wrapTable($query->from).' force index (primary)');
}

/**
 * Locks the rows of `$old`, and gives those whose column still has these bytes: a collation would
 * ignore case. Read nothing before it, or MariaDB refuses the rows that have changed since that read.
 */
function lock_unchanged(Builder $query, string $column, array $old): array
{
    [$locking, $found] = [only_by_id($query)->orderBy('id')->lockForUpdate(), []];
    foreach (array_chunk(array_keys($old), 500) as $ids) {
        $found += (clone $locking)->whereIn('id', $ids)->pluck($column, 'id')->all();
    }

    return array_intersect_assoc($old, $found);
}

/** Gives each row, by id, its own value. They are locked, so no id can have gone to another. */
function set_each(Builder $query, string $column, array $values): void
{
    [$db, $column] = [$query->getConnection(), $query->getGrammar()->wrap($column)];
    $table = $query->getGrammar()->wrapTable(only_by_id($query)->from);
    foreach (per_statement($values) as $part) {
        $ids = array_keys($part);
        $cases = str_repeat('when ? then ? ', count($part));
        $marks = implode(', ', array_fill(0, count($part), '?'));
        $sql = "update $table set $column = case id $cases else $column end where id in ($marks)";
        // Not through Laravel, which would repeat it on a new connection, without the locks.
        $update = $db->getPdo()->prepare($sql);
        $db->bindValues($update, [...in_turns(array_combine($ids, $ids), $part), ...$ids]);
        $update->execute();
    }
}
