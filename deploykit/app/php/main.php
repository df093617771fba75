<?php

// Boots the app in the working directory, then answers questions: one line of JSON in on
// descriptor 3, one out on descriptor 4. Whatever the app prints goes elsewhere.
//
// What may be asked is in each folder's questions.php. Every other function is a helper.

namespace Deploykit\Probe;

adopt_environment((string) getenv('DEPLOYKIT_ENVIRONMENT'));
report_fatal_errors();
boot();
serve($input);
