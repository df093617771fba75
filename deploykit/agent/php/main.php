<?php

// Starts the agent. `steps.php` lists what it can do.

namespace Deploykit\Agent;

set_error_handler(function (int $level, string $message): bool {
    if (error_reporting() & $level & ~E_DEPRECATED) {
        throw new Failure($message);
    }

    // What `@` silences is left to PHP, which keeps it for `error_get_last`.
    return $level === E_DEPRECATED;
});
error_reporting(E_ALL);
Deployer::serve();
