<?php

// Holding the queues around another tool's deploy, which may change any file at any moment.

namespace Deploykit\Agent;

const GATE_MARK = '// deploykit gate, format 1';
const SIGCONT_BIT = 1 << 17; // only a worker's loop handles it

/** The folders whose artisan `follow` has wrapped. */
function &followed(): array
{
    static $folders = [];

    return $folders;
}

/** A `wrap` or `unwrap` step, for the same files in another folder. */
function moved_to(string $folder, object $step): object
{
    return (object) (['path' => "$folder/".basename($step->path), 'backup' => "$folder/".basename($step->backup)] + (array) $step);
}

/** Wraps the artisan that `current` leads to now. A checkout is left to git until it leaves `commit`. */
function follow(object $step): string
{
    clearstatcache(true);
    $folder = realpath($step->current);
    if (! $folder || $step->commit && (head($folder) === $step->commit || file_exists("$folder/.git/index.lock"))) {
        return 'open';
    }
    followed()[$folder] = true;
    mend($wrap = moved_to($folder, $step->wrap));
    $original = base64_encode((string) @file_get_contents($wrap->backup));
    @file_get_contents($wrap->path) === str_replace($wrap->placeholder, $original, $wrap->wrapper) || wrap($wrap);

    return 'closed';
}

function unfollow(object $step): void
{
    $folders = &followed();
    foreach (array_keys($folders) as $folder) {
        unset($folders[$folder]);
        mend($unwrap = moved_to($folder, $step->unwrap));
        unwrap($unwrap);
    }
}

/** The tool may have put a new artisan over the wrapper, or removed or not copied the original. */
function mend(object $files): void
{
    clearstatcache();
    $text = (string) @file_get_contents($files->path);
    if (strpos($text, GATE_MARK) === false) {
        @unlink($files->backup);
    } elseif (! file_exists($files->backup) && preg_match_all("/base64_decode\('([^']*)'\)/", $text, $found)) {
        file_put_contents($files->backup, base64_decode(end($found[1])));
        chmod($files->backup, fileperms($files->path));
    }
}

/** The commit of a git checkout, without the cost of starting git. */
function head(string $folder): string
{
    $head = trim((string) @file_get_contents("$folder/.git/HEAD"));
    if (strpos($head, 'ref: ') !== 0) {
        return $head;
    }
    $ref = substr($head, 5);
    $packed = fn () => preg_match('~^(\w+) '.preg_quote($ref, '~').'$~m', (string) @file_get_contents("$folder/.git/packed-refs"), $found) ? $found[1] : '';

    return trim((string) @file_get_contents("$folder/.git/$ref")) ?: $packed();
}

/** The matching processes of the site at `root`. With `blind`, also those that could be any site's. */
function of_site(object $which): array
{
    clearstatcache(true);
    $belongs = fn ($it) => $it && $it['namespaces'] < 2 && $it['name'] !== $which->unless
        && ($it['folder'] ? $it['folder'] === $which->root || dirname($it['folder']) === "$which->root/releases" : $which->blind);

    return array_filter(array_map(fn ($pid) => describe($pid, false), array_diff(matching($which->pattern), $which->except)), $belongs);
}

/**
 * Waits up to `seconds` for the workers that are not in the gate to exit. Each is told twice,
 * since one that is just entering its loop takes the first signal for an old one.
 */
function see_off(object $step, int $request): \Generator
{
    static $seen = [], $told = [];
    for ($until = now() + $step->seconds; $left = of_site($step->workers); yield from pause(0.02)) {
        $due = [];
        foreach (array_filter($left, fn ($it) => $it['caught'] & SIGCONT_BIT || $it['age'] > 3) as $it) {
            $due[$it['pid'].(now() - ($seen[$it['pid']] ??= now()) > 0.3 ? ' again' : '')] = true;
        }
        if (array_diff_key($due, $told)) {
            $told += $due;
            yield from perform([$step->tell], $request);
        }
        if (now() >= $until) {
            return 'left';
        }
    }

    return 'gone';
}

/**
 * Waits until the file `end` exists or `seconds` have passed. A migration, here or `elsewhere`,
 * puts that off until `grace` after it, but by no more than `longest`.
 */
function linger(object $step, int $request): \Generator
{
    $until = now() + $step->seconds;
    for ([$due, $limit] = [$until - 1, $until + $step->longest]; ! @stat($step->end); yield from pause(0.01)) {
        if (now() < $due) {
            continue;
        }
        $due = now() + 0.2;
        if (of_site($step->migrations)) {
            $until = max($until, now() + $step->grace);
            yield from attempt((object) ['steps' => $step->announce], $request);
        }
        if (now() > $limit || now() > $until && ! (yield from is_true($step->elsewhere, $request))) {
            return 'lapsed';
        }
    }
    @unlink($step->end);

    return 'ended';
}

function is_true(array $steps, int $request): \Generator
{
    try {
        return in_array(true, yield from perform($steps, $request), true);
    } catch (Failure $e) {
        return false;
    }
}

/** Whether what a new worker would load differs from when this was last asked. */
function changed(object $step): bool
{
    static $last;
    clearstatcache(true);
    $stamp = fn ($file) => array_intersect_key(@stat("$step->current/$file") ?: [], ['ino' => 1, 'mtime' => 1, 'size' => 1]);
    [$before, $last] = [$last, [realpath($step->current), head($step->current), array_map($stamp, $step->files)]];

    return $before !== $last;
}

/** Frees the lock, and for `seconds` takes it again to attempt `steps` after each change. Ends when another takes it. */
function keep_watch(object $step, int $request): \Generator
{
    $lock = current(array_filter(get_resources('stream'), fn ($it) => (stream_get_meta_data($it)['uri'] ?? '') === $step->lock));
    $holder = file_get_contents($step->lock);
    $ours = fn () => @file_get_contents($step->lock) === $holder;
    flock($lock, LOCK_UN);
    for ($until = now() + $step->seconds; now() < $until && $ours(); yield from pause(0.01)) {
        if (changed($step->changed) && flock($lock, LOCK_EX | LOCK_NB) && $ours()) {
            yield from attempt($step, $request);
            flock($lock, LOCK_UN);
        }
    }
}

/** Waits up to `seconds` while the lock is held by one whose text has `holder` in it. */
function await_unlock(object $step): \Generator
{
    $file = @fopen($step->path, 're');
    $held = fn () => strpos((string) @file_get_contents($step->path), $step->holder) !== false && ! flock($file, LOCK_SH | LOCK_NB);
    for ($until = now() + $step->seconds; $file && now() < $until && $held(); ) {
        yield 0.01;
    }
    $file && fclose($file);
}

/** Ends our output, so that whoever started us need not wait for the rest. */
function detach(): \Generator
{
    static $placeholders;
    yield from pause(0.02); // for the last reply to leave
    if (! $placeholders) {
        fclose(STDOUT);
        fclose(STDERR);
        $placeholders = [fopen('/dev/null', 'w'), fopen('/dev/null', 'w')];
    }
}

/** Carries out `into` with the result of `from` as the `key` of its `field`, unless that is empty. */
function feed(object $step, int $request): \Generator
{
    [$value] = yield from perform([$step->from], $request);
    if ((array) $value) {
        $step->into->{$step->field}->{$step->key} = $value;
        yield from perform([$step->into], $request);
    }
}
