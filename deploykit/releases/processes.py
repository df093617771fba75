"""Who runs what on a host, as far as releases are concerned."""

import re
from dataclasses import dataclass

from deploykit.releases.replies import MARK, said

_PHP_SERVER = re.compile(r"(\S*/)?(php-?fpm|php[\d.]*-(fpm|cgi)|lsphp|frankenphp)")
_WEB_SERVER = re.compile(r"(\S*/)?(apache2|httpd|nginx)\b")
_DAEMON = re.compile(r"\bartisan (queue:(work|listen)|horizon|schedule:|octane:|reverb:)")
_PHP = re.compile(r"(\S*/)?php[\d.]*( |$)|.*\bartisan\b", re.S)


@dataclass(frozen=True)
class Process:
    user: str
    started: int  # by the host's clock
    title: str  # the start of its command line, which may hold secrets
    readable: bool  # whether we can see its open files
    through_current: bool  # its command line leads through `current`
    ours: bool | None  # whether the `artisan` that it names is this site's; None if unknown

    @property
    def serves_php(self) -> bool:
        return bool(_PHP_SERVER.match(self.title))

    @property
    def serves_web(self) -> bool:
        return self.serves_php or bool(_WEB_SERVER.match(self.title))

    @property
    def is_daemon(self) -> bool:
        return bool(_DAEMON.search(self.title))

    @property
    def runs_php(self) -> bool:
        return bool(_PHP.match(self.title))


# Needs $php and $root. In PHP because a shell would start several programs for each process.
LIST_PROCESSES = rf"""
say me "$(id -un)"
"$php" -d open_basedir= -- "$root" << 'PHP'
<?php
function say($kind, ...$fields) {{
    echo "\n{MARK} $kind ", bin2hex(implode("\0", $fields) . "\0"), "\n";
}}
$root = $argv[1];
$real = realpath($root);
$roots = '(?:' . preg_quote($root, '~') . '|' . preg_quote($real, '~') . ')';
$releases = realpath("$root/releases");
$folder = "~(?:$roots/(?:releases|\\.deploykit/scratch)|" . preg_quote($releases ?: "\1", '~')
    . ')/([^/\0]+)~';
preg_match('/^btime (\d+)/m', (string) @file_get_contents('/proc/stat'), $boot);
$used = [];
foreach (glob('/proc/[0-9]*') as $proc) {{
    $line = @file_get_contents("$proc/cmdline");
    $stat = @file_get_contents("$proc/stat");
    preg_match('/^Uid:\s+\d+\s+(\d+)/m', (string) @file_get_contents("$proc/status"), $uid);
    if (!$line || !$stat || !$uid || $proc === '/proc/' . getmypid()) continue;
    if (strpos($line, '// deploykit probe') !== false) continue; // ours, and about to end
    $cwd = @readlink("$proc/cwd");
    $paths = [$line, $cwd, @readlink("$proc/exe")];
    foreach (glob("$proc/fd/*") ?: [] as $fd) $paths[] = @readlink($fd);
    preg_match_all($folder, implode("\0", $paths), $found);
    $used += array_flip($found[1]);
    $current = preg_match("~$roots/current\\b~", $line);
    if (!$current && !preg_match('/php|artisan|apache2|httpd|nginx/', $line)) continue;
    $app = preg_match('~\0(/[^\0]*)/artisan\0~', $line, $named) ? @realpath($named[1]) : $cwd;
    $user = function_exists('posix_getpwuid') ? posix_getpwuid((int) $uid[1]) : false;
    $ticks = explode(' ', substr($stat, strrpos($stat, ')') + 2))[19];
    say(
        'process',
        $user ? $user['name'] : $uid[1],
        $boot ? $boot[1] + intdiv((int) $ticks, 100) : 0,
        substr(strtr($line, "\0", ' '), 0, 400),
        (int) ($cwd !== false),
        $current,
        $app ? preg_match($folder, $app) : ''
    );
}}
say('used', ...array_keys($used));
say('sees-all', (int) @is_readable('/proc/1/stat'));
PHP
"""


def parse_processes(output: str) -> list[Process]:
    return [
        Process(
            user, int(at), title, readable == "1", current == "1", ours == "1" if ours else None
        )
        for user, at, title, readable, current, ours in said(output, "process")
    ]
