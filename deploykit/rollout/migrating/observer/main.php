<?php

// Runs before artisan, as PHP's auto_prepend_file, and attaches the observer as the app boots.

namespace Deploykit\Observer;

/** Must come after Composer's autoloader, which puts itself ahead of those before it. */
function await_the_app(object $settings): void
{
    $attached = false;
    spl_autoload_register(function (string $class) use ($settings, &$attached): void {
        if ($attached || strpos($class, 'Illuminate\\Foundation\\Bootstrap\\') !== 0) {
            return;
        }
        if (class_exists('Illuminate\\Foundation\\Application', false)) {
            $app = \Illuminate\Container\Container::getInstance();
            $attached = $app->bound('events');
            if ($attached) {
                new Observer($settings, $app);
            }
        }
    }, true, true);
}

function start(object $settings): void
{
    $artisan = php_strip_whitespace(is_file($settings->ungated) ? $settings->ungated : 'artisan');
    preg_match('/\b(?:require|include)(?:_once)?\b[^;]*/', $artisan, $first);
    if (strpos($first[0] ?? '', '/vendor/autoload.php') !== false && is_file('vendor/autoload.php')) {
        require getcwd().'/vendor/autoload.php';
        await_the_app($settings);

        return;
    }
    // This artisan loads something of its own first, and that order must stand. Our turn comes
    // when it assigns to $app, which destroys this object.
    $GLOBALS['app'] = new class ($settings) {
        private object $settings;

        public function __construct(object $settings)
        {
            $this->settings = $settings;
        }

        public function __destruct()
        {
            await_the_app($this->settings);
        }
    };
}

@unlink(__FILE__);
if (getenv('DEPLOYKIT_PREPEND') && stream_resolve_include_path(getenv('DEPLOYKIT_PREPEND'))) {
    require getenv('DEPLOYKIT_PREPEND');
}
start(json_decode(base64_decode('@SETTINGS@')));
