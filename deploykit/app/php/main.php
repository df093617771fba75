<?php

// Boots the app in the working directory, then answers questions: one line of JSON in on
// descriptor 3, one out on descriptor 4. Whatever the app prints goes elsewhere.

namespace Deploykit\Probe;

function reply(array $reply): void
{
    static $answers;
    $answers ??= fopen('php://fd/4', 'w');
    $flags = JSON_INVALID_UTF8_SUBSTITUTE | JSON_PRESERVE_ZERO_FRACTION | JSON_UNESCAPED_SLASHES;
    $line = json_encode($reply, $flags) ?: json_encode(['error' => json_last_error_msg()]);
    fwrite($answers, $line."\n");
}

function explain(string $message, string $file, int $line): string
{
    return str_replace(getcwd().'/', '', "$message ($file:$line)");
}

/** For a message that is to be a whole string of an answer: the agent then masks its secrets. */
function for_people(string $message): string
{
    return messages()[$message] = $message;
}

function messages(): \ArrayObject
{
    static $messages;

    return $messages ??= new \ArrayObject;
}

function ready(): bool
{
    return true;
}

// Registered before Laravel's handler, and ends PHP, so that our failures stay out of the app's log.
register_shutdown_function(function (): void {
    $error = error_get_last();
    if ($error && $error['type'] & (E_ERROR | E_PARSE | E_COMPILE_ERROR | E_CORE_ERROR | E_USER_ERROR)) {
        reply(['fatal' => explain($error['message'], $error['file'], $error['line'])]);
        exit(1);
    }
});

try {
    $_SERVER['argv'] = $GLOBALS['argv'] = ['artisan'];
    $_SERVER['argc'] = $GLOBALS['argc'] = 1;
    define('LARAVEL_START', microtime(true));
    if (! is_file('bootstrap/app.php') || ! is_file('vendor/autoload.php')) {
        reply(['fatal' => (is_file('bootstrap/app.php') ? 'vendor/autoload.php' : 'bootstrap/app.php').' is missing']);
        exit(1);
    }
    (static function (): void {
        require getcwd().'/vendor/autoload.php';
        $app = require getcwd().'/bootstrap/app.php';
        $app->make(\Illuminate\Contracts\Console\Kernel::class)->bootstrap();
    })();
} catch (\Throwable $e) {
    reply(['fatal' => explain(get_class($e).': '.$e->getMessage(), $e->getFile(), $e->getLine())]);
    exit(1);
}

(static function ($questions): void {
    for (reply(['answer' => true]); $line = fgets($questions); ) {
        [$question, $arguments] = json_decode($line, true);
        try {
            drop_idle_connections();
            $answer = (__NAMESPACE__.'\\'.$question)($arguments);
            reply(['answer' => $answer, 'messages' => array_values(messages()->exchangeArray([]))]);
            unset($answer);
        } catch (\Throwable $e) {
            reply(['error' => get_class($e).': '.$e->getMessage()]);
        }
    }
})($input);
