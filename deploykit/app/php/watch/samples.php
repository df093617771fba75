<?php

// Reading a part of the waiting or the failed jobs, in little time and memory.

namespace Deploykit\Probe;

use Illuminate\Queue\Failed\FileFailedJobProvider;

function up_to(int $limit, iterable $portions): \Generator
{
    $until = microtime(true) + SLICE_SECONDS;
    foreach ($portions as $portion) {
        yield from $portion;
        if (($limit -= count($portion)) <= 0 || microtime(true) > $until) {
            return;
        }
    }
}

/** In portions. */
function newest_failures(): \Generator
{
    if (app('queue.failer') instanceof FileFailedJobProvider) {
        yield app('queue.failer')->all();
    }
    [$before, $size] = [PHP_INT_MAX, 8];
    while ($table = failed_table()) {
        $next = $table->where('id', '<', $before)->orderByDesc('id')->limit($size);
        $read = fn () => $next->get(['id', 'payload', 'exception', 'failed_at'])->all();
        if (! $rows = unless_error(NO_TABLE, [], $read)) {
            return;
        }
        yield $rows;
        [$before, $size] = [end($rows)->id, next_portion(array_column($rows, 'payload'), 200)];
    }
}
