<?php

// Which rows of a table a walk has to read, given what earlier walks have met.
//
// `$known->wasKept` says, by id, whether the sieve kept that row. Ids start over after a TRUNCATE,
// so it holds only up to the highest of `$known->witnesses` that still stands.

namespace Deploykit\Probe;

use Illuminate\Database\Query\Builder;

const IDS_AT_ONCE = 10_000;
const GAPS_AT_ONCE = 200;
const IDS_PER_GAP = 200; // a look into a gap may read a page, which takes as long as listing these

/** Also those below one that was read, since a long transaction can add a row there. */
function unread_ids(\Closure $jobs, object $known): \Generator
{
    $floor = forget_reused_ids($jobs, $known);
    [$gaps, $ids] = [gaps_between(array_keys($known->wasKept)), []];
    if (count($gaps) * IDS_PER_GAP > count($known->wasKept)) {
        $ids = array_values(array_filter(yield from all_ids($jobs), fn ($id) => ! isset($known->wasKept[$id])));
    } else {
        foreach (array_chunk($gaps, GAPS_AT_ONCE) as $some) {
            $any = implode(' or ', array_map(fn ($gap) => "id between $gap[0] and $gap[1]", $some));
            $ids = array_merge($ids, yield from all_ids(fn () => $jobs()->whereRaw("($any)")));
        }
    }
    add_witnesses($jobs, $known, $floor, $ids);

    return $ids;
}

/** Those that were kept and are still there, and any that is new. */
function ids_that_may_change(\Closure $jobs, object $known): \Generator
{
    $ids = yield from all_ids($jobs);
    forget_reused_ids($jobs, $known);
    $wasKept = $known->wasKept;

    return array_filter($ids, fn ($id) => $wasKept[$id] ?? true);
}

/** Gives the id up to which none has gone to another job. */
function forget_reused_ids(\Closure $jobs, object $known): int
{
    $floor = read_table($jobs()->getConnection(), fn () => [standing_witness($jobs, $known->witnesses)])[0] ?? -1;
    $known->witnesses = array_filter($known->witnesses, fn ($witness) => $witness[0] <= $floor);
    foreach (array_keys($known->wasKept) as $id) {
        if ($id > $floor) {
            unset($known->wasKept[$id]);
        }
    }

    return $floor;
}

/**
 * They are taken before any job is read, so they also show a TRUNCATE in the middle of this walk.
 * They would hide one that came since `$floor` was found, so that is looked for again.
 */
function add_witnesses(\Closure $jobs, object $known, int $floor, array $ids): void
{
    for ([$spread, $back] = [array_slice($ids, 0, 1), 1]; $back < count($ids); $back *= 2) {
        $spread[] = $ids[count($ids) - $back];
    }
    $take = fn () => standing_witness($jobs, $known->witnesses) === $floor
        ? $jobs()->whereIntegerInRaw('id', $spread)->get()->all()
        : [];
    foreach (read_table($jobs()->getConnection(), $take) as $row) {
        $known->witnesses[] = [(int) $row->id, row_print($row)];
    }
}

/** The inclusive ranges that hold every other id, in order. */
function gaps_between(array $ids): array
{
    sort($ids);
    [$gaps, $next] = [[], 0]; // a bound below zero would make MariaDB scan the table
    foreach ($ids as $id) {
        if ($id > $next) {
            $gaps[] = [$next, $id - 1];
        }
        $next = $id + 1;
    }

    return [...$gaps, [$next, PHP_INT_MAX]];
}

/**
 * Unless they are asked for in order, MySQL and SQLite take them from the index on `queue`, and
 * leave the payloads on the disk. PostgreSQL must read the rows, so it does that in pages.
 */
function all_ids(\Closure $rows): \Generator
{
    [$db, $ids] = [$rows()->getConnection(), []];
    $inPages = $db->getDriverName() === 'pgsql';
    do {
        $query = $inPages ? $rows()->forPageAfterId(IDS_AT_ONCE, $ids ? end($ids) : null) : $rows();
        foreach ($page = read_table($db, fn () => bare_ids($query)) as $id) {
            $ids[] = $id;
        }
        yield ['job', [], null];
    } while ($inPages && count($page) === IDS_AT_ONCE);
    sort($ids);

    return $ids;
}

/** Laravel would make an object of each. */
function bare_ids(Builder $query): array
{
    $listing = $query->getConnection()->getPdo()->prepare($query->select('id')->toSql());
    $query->getConnection()->bindValues($listing, $query->getBindings());
    $listing->execute();

    return $listing->fetchAll(\PDO::FETCH_COLUMN);
}
