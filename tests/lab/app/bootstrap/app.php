<?php

return Illuminate\Foundation\Application::configure(dirname(__DIR__))
    ->withRouting(web: __DIR__.'/../routes/web.php', commands: __DIR__.'/../routes/console.php')
    ->withMiddleware()
    ->withExceptions()
    ->create();
