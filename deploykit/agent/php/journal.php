<?php

// The journal of a rename, which holds users' jobs and outlives the agent.

namespace Deploykit\Agent;

/** Adds bytes to a file that only this user can read. */
function keep(object $step): void
{
    clearstatcache();
    if (! is_file($step->path)) {
        $mask = umask(0002); // deploys may log in as different users
        is_dir(dirname($step->path)) || @mkdir(dirname($step->path), 0777, true);
        umask(0077);
        $made = @touch($step->path);
        umask($mask);
        // A folder's default ACL overrules the mask.
        $made && @chmod($step->path, 0600) || fail("cannot write $step->path");
    }
    @file_put_contents($step->path, $step->text, FILE_APPEND) === strlen($step->text) || fail("cannot write $step->path");
}
