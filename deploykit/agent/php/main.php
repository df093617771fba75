<?php

// Starts the agent. `steps.php` lists what it can do.

namespace Deploykit\Agent;

set_error_handler(function (int $level, string $message): void {
    if (error_reporting() & $level & ~E_DEPRECATED) {
        throw new Failure($message);
    }
});
error_reporting(E_ALL);
Deployer::serve();
