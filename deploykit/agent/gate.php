#!/usr/bin/env php
<?php

// deploykit gate, format 1. During a deploy this stands in for artisan, which is kept beside it
// as .artisan.ungated. Queue workers wait here for as long as the lease file's time is in the
// future or a safety hold covers them, and then become workers of the current release. The
// scheduler waits out a migration, and a hold that one has left. Every other command runs as usual.
// It stays in a release that is no longer current, so that no worker starts on old code; for the
// seconds in which a new release's first jobs are watched; and during a safety hold,
// whose cause `deploykit status` shows.
// While the lease is for some queues only, a worker that has others too goes on with those.

// It declares no function or class, since one gate may include another.
$deploykitGate = json_decode(base64_decode('@SETTINGS@'), true);
$deploykitArtisan = base64_decode('@ORIGINAL@');

// Gives the artisan that is to run the scheduled tasks, unless that is this one.
$deploykitLater = (static function (array $gate): ?string {
    if (! in_array('schedule:run', $_SERVER['argv'] ?? [], true) || getenv('DEPLOYKIT_ID') === $gate['id']) {
        return null;
    }
    $due = time();
    $name = (string) @file_get_contents('/proc/self/comm');
    $leased = fn () => $gate['tasks'] && @filemtime($gate['lease']) > time() && ! is_file($gate['only']);
    $held = fn () => preg_grep('/-schema\.json$/D', @scandir($gate['holds']) ?: []);
    for ($waited = false; ($soon = $leased()) || $held(); $waited = true) {
        if (! $soon && time() > $due + 3600) { // or each minute would add a process, without end
            $why = 'A safety hold has kept these tasks waiting for an hour, so they are skipped.';
            fwrite(STDERR, "$why See `deploykit status`.\n");
            exit(1);
        }
        if (! $waited) {
            @file_put_contents('/proc/self/comm', $gate['name']);
        }
        usleep($soon ? 20000 : 200000);
        clearstatcache();
    }
    if ($waited) {
        @file_put_contents('/proc/self/comm', trim($name));
    }
    clearstatcache(true);
    $release = realpath($gate['current']);
    if (! $release || (! $waited && $release === __DIR__)) {
        return null;
    }
    if (in_array(getcwd(), [__DIR__, false], true)) {
        chdir($release);
    }
    if (intdiv($due, 60) !== intdiv(time(), 60)) {
        // Only the scheduler's question of what is due is asked in that minute. Tasks see the real time.
        $asksWhatIsDue = fn (array $call) => preg_match(
            '~Scheduling\\\\(\w*Event::(expressionPasses|filtersPass)|ScheduleRunCommand::__construct)'
                .'|Scheduling/ManagesFrequencies~',
            ($call['class'] ?? '')."::{$call['function']} ".($call['file'] ?? '')
        );
        require_once "$release/vendor/autoload.php";
        Illuminate\Support\Carbon::setTestNow(function ($now) use ($asksWhatIsDue, $due) {
            $calls = debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS, 30);

            return array_filter($calls, $asksWhatIsDue) ? $now->setTimestamp($due) : $now;
        });
    }

    return "$release/artisan";
})($deploykitGate);
if ($deploykitLater) {
    $deploykitOpen = fopen($deploykitLater, 'r'); // which shows the process table its release
    require $deploykitLater;
    exit;
}

// Keeps a worker waiting, and then replaces it with one of the current release.
(static function (array $gate, string $artisan): void {
    $arguments = array_slice($_SERVER['argv'] ?? [], 1);
    if (! preg_grep("~^(?:{$gate['commands']})$~", $arguments)) {
        return;
    }
    $leased = fn () => @filemtime($gate['lease']) > time();
    $queues = preg_match('/\0--queue[=\0]([^\0]*)/', "\0".implode("\0", $arguments), $given) ? $given[1] : '';
    $hold = fn (string $name) => json_decode((string) @file_get_contents("{$gate['holds']}/$name"), true);
    $covers = fn (string $name) => ! in_array($queues, $hold($name)['spared'] ?? [], true);
    $held = fn () => array_filter(preg_grep('/\.json$/D', @scandir($gate['holds']) ?: []), $covers);
    if (getenv('DEPLOYKIT_ID') === $gate['id'] && ($leased() || $held())) {
        fwrite(STDERR, "No worker may run while the queues are held. Move this to an after_resume hook.\n");
        exit(1);
    }
    // The filter has to get ahead of the app's autoloader.
    $canFilter = strpos($artisan, 'vendor/autoload.php') && ! class_exists('Illuminate\Queue\WorkerOptions', false);
    $only = null;
    $shut = function () use ($gate, $leased, $arguments, $queues, $canFilter, &$only): bool {
        $only = ($isLeased = $leased()) ? json_decode((string) @file_get_contents($gate['only']), true) : null;
        $isAble = $only && $canFilter && preg_match("~{$only['workers']}~", implode(' ', $arguments));

        return $isLeased && ! ($isAble && array_diff(explode(',', $queues), $only['queues']));
    };
    $watcher = null;
    $stopped = function () use ($gate, &$watcher): bool {
        ['lease' => $lease, 'program' => $program, 'log' => $log] = $gate['watch'];
        if (! $watcher && @filemtime($lease) > time() && @include_once $program) {
            $watcher = new Deploykit\Agent\Watcher($lease, $log);
        }

        return $watcher && $watcher->hasStopped();
    };
    for ($waited = $isPast = false; ($soon = $shut()) || $held() || (! $isPast && $stopped()); $waited = true) {
        // A watch that follows a hold is another run's, which the next gate looks at afresh.
        $isPast = $isPast || ($watcher && ($soon || $held()));
        if (! $waited) {
            @file_put_contents('/proc/self/comm', $gate['name']);
            // Only one process can listen on a name, so one worker of these queues is the first.
            $name = md5(@file_get_contents('/proc/sys/kernel/hostname').$gate['id'].$queues);
            $first = function_exists('stream_socket_server') ? @stream_socket_server("unix://\0deploykit-$name") : true;
        }
        usleep($soon ? 5000 : 100000);
        clearstatcache();
    }
    // Workers that share a core boot at a fraction of the pace. So the others leave the first one a core.
    if ($waited && ! $first) {
        $cores = preg_match_all('/^cpu\d/m', (string) @file_get_contents('/proc/stat'));
        $running = fn () => (int) (explode(' ', (string) @file_get_contents('/proc/loadavg'))[3] ?? 0);
        $until = microtime(true) + 0.25;
        do {
            usleep(10000);
        } while ($running() > $cores && microtime(true) < $until);
    }
    $first = null;
    clearstatcache(true);
    if (! $waited && realpath($gate['current']) === __DIR__) {
        if ($watcher) {
            $watcher->attach(__DIR__);
        }
        if ($only) {
            eval("?>{$only['filter']}");
            (new Deploykit\Agent\QueueFilter($gate, $leased, $held))->attach();
        }

        return;
    }

    // The same command line, PHP's own flags included.
    $command = explode("\0", substr((string) @file_get_contents('/proc/self/cmdline'), 0, -1));
    $script = array_search($_SERVER['argv'][0], $command, true);
    if (! $script || ! function_exists('pcntl_exec')) {
        exit(0); // the process manager starts it again
    }
    if (in_array(getcwd(), [__DIR__, false], true)) { // another tool may have removed this release
        chdir($gate['current']);
    }
    if (realpath($command[$script]) !== realpath("{$gate['current']}/artisan")) {
        $command[$script] = "{$gate['current']}/artisan";
    }
    // PHP keeps its script open across exec, which would look like a worker on two releases.
    $stale = array_filter(range(3, 9), fn ($fd) => strpos((string) @readlink("/proc/self/fd/$fd"), __FILE__) === 0);
    $close = implode(' ', array_map(fn ($fd) => "$fd<&-", $stale));
    $shell = '[ "$(command -v "$1")" -ef "$0" ] || { shift; set -- "$0" "$@"; }; exec "$@" '.$close;
    pcntl_exec('/bin/sh', array_merge(['-c', $shell, PHP_BINARY], $command));
    exit(1);
})($deploykitGate, $deploykitArtisan);

// The ticks are for the watcher and the filter.
eval(preg_replace('~^.*?<\?php~s', 'declare(ticks=1);', $deploykitArtisan, 1));
