<?php

// Queues one case's jobs.

require __DIR__.'/boot.php';

create_tables();

exit(run_dispatch_script(__DIR__.'/dispatch.php'));
