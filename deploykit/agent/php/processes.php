<?php

// The process table. Patterns are matched against the arguments, each ended by a NUL.

namespace Deploykit\Agent;

function proc(int $pid, string $file): string
{
    return (string) @file_get_contents("/proc/$pid/$file");
}

function matching(string $pattern): array
{
    $pids = array_map('intval', array_filter(scandir('/proc'), 'is_numeric'));

    return array_values(array_filter($pids, fn ($pid) => matches($pid, $pattern)));
}

function matches(int $pid, string $pattern): bool
{
    return (bool) preg_match("~$pattern~", proc($pid, 'cmdline'));
}

/** Null if the process has ended. What we may not read of another user's is null or empty. */
function describe(int $pid, bool $withFiles = true): ?array
{
    // The name is read before the arguments and the files, since an exec resets it first.
    preg_match_all('/^(\w+):\s*(.*)$/m', proc($pid, 'status'), $found);
    $status = array_combine($found[1], $found[2]);
    $stat = explode(' ', (string) strrchr(proc($pid, 'stat'), ')'));
    if (! $status || count($stat) < 21) {
        return null;
    }
    $descriptors = $withFiles ? @scandir("/proc/$pid/fd") : false;
    $files = array_map(fn ($fd) => (string) @readlink("/proc/$pid/fd/$fd"), $descriptors ?: []);
    $files[] = (string) @readlink("/proc/$pid/exe");
    $argv = explode("\0", substr(proc($pid, 'cmdline'), 0, -1));
    $cwd = @readlink("/proc/$pid/cwd") ?: null;
    $script = current(preg_grep('~(^|/)artisan$~', $argv));
    preg_match_all('/(?:^|\0)(\w+)=/', proc($pid, 'environ'), $variables);
    $uid = (int) $status['Uid'];
    $cds = preg_match_all('~(?:^|[\s;&(])cd\s+["\']?([^\s;&|"\']+)~', implode(' ', $argv), $cd);

    return [
        'pid' => $pid,
        'ppid' => (int) $status['PPid'],
        'name' => $status['Name'],
        'argv' => $argv,
        'age' => $age = (float) file_get_contents('/proc/uptime') - $stat[20] / 100,
        'started' => microtime(true) - $age,
        'cwd' => $cwd,
        'folder' => $script && ($script[0] === '/' || $cwd) ? (realpath(dirname($script[0] === '/' ? $script : "$cwd/$script")) ?: null) : null,
        'variables' => $variables[1],
        'files' => $descriptors === false ? null : array_values(preg_grep('~^/~', $files)),
        'caught' => hexdec(substr($status['SigCgt'], -8)),
        'namespaces' => count(preg_split('/\s+/', $status['NSpid'] ?? '')),
        'cgroup' => proc($pid, 'cgroup'),
        'user' => ["$uid", user_name($uid)],
        'moves_to' => $cds === 1 && $cd[1][0][0] === '/' && ! strpbrk($cd[1][0], '$`*') ? (realpath($cd[1][0]) ?: '/') : null,
    ];
}

function processes(object $step): array
{
    clearstatcache(true);
    $found = array_values(array_filter(array_map(__NAMESPACE__.'\describe', matching($step->pattern))));

    $known = [];
    $ancestry = function (int $pid) use (&$known, &$ancestry): ?array {
        if (! array_key_exists($pid, $known)) {
            $known[$pid] = null;
            $process = describe($pid, false);
            $known[$pid] = $process ? $process + ['parent' => $ancestry($process['ppid'])] : null;
        }

        return $known[$pid];
    };

    return array_map(fn ($process) => ($step->sudo ? placed_by_sudo($process) : $process) + ['parent' => $ancestry($process['ppid'])], $found);
}

function every_process(): array
{
    clearstatcache(true);

    return array_values(array_filter(array_map(__NAMESPACE__.'\describe', matching('.'))));
}

function user_name(int $uid): string
{
    static $names = [];

    return $names[$uid] ??= function_exists('posix_getpwuid') ? posix_getpwuid($uid)['name'] ?? "$uid" : (string) exec("id -nu $uid 2>/dev/null");
}

/** Finds the folder of another user's process. Once sudo has refused, it is not asked again. */
function placed_by_sudo(array $process): array
{
    static $cwds = [], $refused = false;
    $script = current(preg_grep('~^(?!/)(.*/)?artisan$~', $process['argv']));
    if ($refused || $process['cwd'] || ! $script) {
        return $process;
    }
    $pid = $process['pid'];
    $cwd = $cwds["$pid {$process['ppid']}"] ??= (string) exec("sudo -n readlink /proc/$pid/cwd 2>/dev/null");
    $refused = $cwd === '' && proc($pid, 'cmdline') !== '';
    $folder = dirname("$cwd/$script");

    return $cwd === '' ? $process : ['folder' => realpath($folder) ?: (dirname($script) === '.' ? $cwd : '/')] + $process;
}

function ended(object $step): array
{
    return array_values(array_filter($step->pids, fn ($pid) => proc($pid, 'comm') === ''));
}

/** Waits up to `seconds` until every matching process is in `except` or is named `unless`. */
function await_exit(object $step, int $request): \Generator
{
    $remains = fn ($pid) => proc($pid, 'cmdline') !== '' && trim(proc($pid, 'comm')) !== $step->unless;
    $until = now() + $step->seconds;
    while (now() < $until && $left = array_filter(array_diff(matching($step->pattern), $step->except), $remains)) {
        for ($due = 0; now() < $until && $left = array_filter($left, $remains); yield 0.002) {
            if (now() > $due) {
                yield from perform($step->meanwhile, $request);
                $due = now() + 0.02;
            }
        }
    }
}

/** Differs each time that the process goes to sleep; null while it is not in a timed sleep. */
function nap(int $pid): ?string
{
    preg_match('/^voluntary_ctxt_switches:.*$/m', proc($pid, 'status'), $switches);

    return strpos(proc($pid, 'wchan'), 'nanosleep') === false ? null : ($switches[0] ?? null);
}

/** Signals the processes that stay in one sleep while the step `unless` finds nothing. */
function signal_sleepers(object $step, int $request): \Generator
{
    $pids = array_filter($step->pids, fn ($pid) => matches($pid, $step->pattern));
    $naps = array_filter(array_combine($pids, array_map(__NAMESPACE__.'\nap', $pids)));
    if ($naps && ! (yield from perform([$step->unless], $request))[0]) {
        foreach ($naps as $pid => $nap) {
            nap($pid) === $nap && send_signal($pid, $step->signal);
        }
    }
}

/** Whether the process has been signalled, now or before, or has ended. */
function signal_once(object $step): bool
{
    static $sent = [];
    $process = describe($step->pid, false);
    if (! $process || abs($process['started'] - $step->started) > 1 || isset($sent[$step->pid])) {
        return true;
    }
    $busy = $step->idle && has_company($process, $step->cgroup);
    $second = fmod(microtime(true), 60);
    if ($busy || $second < $step->seconds[0] || $second > $step->seconds[1]) {
        return false;
    }
    send_signal($step->pid, $step->signal);

    return $sent[$step->pid] = true;
}

/** Whether it has a child, or the cgroup has another process than it and its parent. */
function has_company(array $process, ?string $cgroup): bool
{
    foreach (array_diff(matching('.'), [$process['pid'], $process['ppid']]) as $pid) {
        $child = preg_match("/^PPid:\s*{$process['pid']}$/m", proc($pid, 'status'));
        if ($child || proc($pid, 'cgroup') === $cgroup) {
            return true;
        }
    }

    return false;
}

/** Gives up the lock, for an agent that has only waiting left to do. */
function unlock(object $step): void
{
    foreach (get_resources('stream') as $stream) {
        (stream_get_meta_data($stream)['uri'] ?? '') === $step->path && flock($stream, LOCK_UN);
    }
}

function send_signal(int $pid, int $signal): void
{
    function_exists('posix_kill') ? posix_kill($pid, $signal) : exec("kill -$signal $pid 2>/dev/null");
}

/** Connects to Unix sockets and hangs up, which makes their owner's event loop take a turn. */
function knock(object $step): void
{
    foreach ($step->paths as $path) {
        @stream_socket_client("unix://$path", $code, $message, 0.05);
    }
}

/** The HTTP status of a URL, after redirects, or why there is none. It needs only PHP. */
function fetch(object $step, int $request): \Generator
{
    $code = '$c = stream_context_create(["http" => ["ignore_errors" => true, "timeout" => (float) getenv("SECONDS_")]]);'
        .'$s = @fopen(getenv("URL"), "r", false, $c);'
        .'$h = $s ? preg_grep("~^HTTP/~", stream_get_meta_data($s)["wrapper_data"]) : [];'
        .'echo $h ? explode(" ", end($h))[1] : preg_replace("~^.*: ~s", "", error_get_last()["message"]);';
    $env = ['URL' => $step->url, 'SECONDS_' => $step->seconds, 'PHP' => PHP_BINARY, 'CODE' => $code];
    $script = (object) ['text' => '"$PHP" -d allow_url_fopen=1 -r "$CODE"', 'cwd' => null, 'env' => $env];
    $ran = yield from run((object) ['script' => $script, 'interruptible' => true, 'stream' => false, 'check' => false], $request);

    return trim($ran['output']);
}
