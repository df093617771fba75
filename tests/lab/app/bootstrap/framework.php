<?php

// The framework comes from Debian, so that the app builds with no registry.
require_once '/usr/share/php/Illuminate/autoload.php';
