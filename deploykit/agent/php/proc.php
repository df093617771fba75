<?php

namespace Deploykit\Agent;

/** Reads /proc. Patterns are matched against a process's arguments, each ended by a NUL. */
final class Proc
{
    /** @var string[] By uid. */
    private static array $userNames = [];

    public static function read(int $pid, string $file): string
    {
        return (string) @file_get_contents("/proc/$pid/$file");
    }

    public static function name(int $pid): string
    {
        return trim(self::read($pid, 'comm'));
    }

    /** @return int[] */
    public static function matching(string $pattern): array
    {
        $pids = array_map('intval', array_filter(scandir('/proc'), 'is_numeric'));

        return array_values(array_filter($pids, fn ($pid) => self::matches($pid, $pattern)));
    }

    public static function matches(int $pid, string $pattern): bool
    {
        return (bool) preg_match("~$pattern~", self::read($pid, 'cmdline'));
    }

    /** Without those that have ended. */
    public static function describeAll(array $pids, bool $withFiles = true): array
    {
        return array_values(array_filter(array_map(fn ($pid) => self::describe($pid, $withFiles), $pids)));
    }

    /** Null if the process has ended. What we may not read of another user's is null or empty. */
    public static function describe(int $pid, bool $withFiles): ?array
    {
        // The name is read before the arguments and the files, since an exec resets it first.
        preg_match_all('/^(\w+):\s*(.*)$/m', self::read($pid, 'status'), $found);
        $status = array_combine($found[1], $found[2]);
        $stat = explode(' ', (string) strrchr(self::read($pid, 'stat'), ')'));
        if (! $status || count($stat) < 21) {
            return null;
        }
        $files = $withFiles ? self::openFiles($pid) : null;
        $argv = explode("\0", substr(self::read($pid, 'cmdline'), 0, -1));
        $cwd = @readlink("/proc/$pid/cwd") ?: null;
        preg_match_all('/(?:^|\0)(\w+)=/', self::read($pid, 'environ'), $variables);
        $uid = (int) $status['Uid'];
        $age = (float) file_get_contents('/proc/uptime') - $stat[20] / 100;

        return [
            'pid' => $pid,
            'ppid' => (int) $status['PPid'],
            'name' => $status['Name'],
            'argv' => $argv,
            'age' => $age,
            'started' => microtime(true) - $age,
            'cwd' => $cwd,
            'folder' => self::artisansFolder($argv, $cwd),
            'variables' => $variables[1],
            'files' => $files,
            'caught' => hexdec(substr($status['SigCgt'], -8)),
            'namespaces' => count(preg_split('/\s+/', $status['NSpid'] ?? '')),
            'cgroup' => self::read($pid, 'cgroup'),
            'user' => ["$uid", self::userName($uid)],
            'moves_to' => self::destination($argv),
        ];
    }

    /** Differs each time that the process goes to sleep; null while it is not in a timed sleep. */
    public static function nap(int $pid): ?string
    {
        preg_match('/^voluntary_ctxt_switches:.*$/m', self::read($pid, 'status'), $switches);

        return strpos(self::read($pid, 'wchan'), 'nanosleep') === false ? null : ($switches[0] ?? null);
    }

    private static function openFiles(int $pid): ?array
    {
        $descriptors = @scandir("/proc/$pid/fd");
        if ($descriptors === false) {
            return null;
        }
        $files = array_map(fn ($fd) => (string) @readlink("/proc/$pid/fd/$fd"), $descriptors);
        $files[] = (string) @readlink("/proc/$pid/exe");

        return array_values(preg_grep('~^/~', $files));
    }

    private static function artisansFolder(array $argv, ?string $cwd): ?string
    {
        $script = current(preg_grep('~(^|/)artisan$~', $argv));
        if (! $script || ($script[0] !== '/' && ! $cwd)) {
            return null;
        }

        return realpath(dirname($script[0] === '/' ? $script : "$cwd/$script")) ?: null;
    }

    /** Where a shell's command goes, if it has just one `cd`, to a path that is spelled out. */
    private static function destination(array $argv): ?string
    {
        $count = preg_match_all('~(?:^|[\s;&(])cd\s+["\']?([^\s;&|"\']+)~', implode(' ', $argv), $found);
        if ($count !== 1) {
            return null;
        }
        $path = $found[1][0];

        return $path[0] === '/' && ! strpbrk($path, '$`*') ? (realpath($path) ?: '/') : null;
    }

    private static function userName(int $uid): string
    {
        return self::$userNames[$uid] ??= function_exists('posix_getpwuid')
            ? (posix_getpwuid($uid)['name'] ?? "$uid")
            : (string) exec("id -nu $uid 2>/dev/null");
    }
}
