<?php

// Listing artisan's commands without loading all of Laravel's own, which takes half as long as a boot.

namespace Deploykit\Probe;

use Illuminate\Console\Application as Artisan;
use Illuminate\Contracts\Console\Kernel;
use Illuminate\Foundation\Console\Kernel as LaravelsKernel;
use Symfony\Component\Console\Command\Command;

/** By name. It has every command that may extend `queue:work`. */
function commands_that_may_work(): array
{
    $kernel = app(Kernel::class);
    try {
        $isUsual = (new \ReflectionMethod($kernel, 'getArtisan'))->class === LaravelsKernel::class;
        if ($isUsual && ! (fn () => $this->artisan)->call($kernel)) {
            return commands_of_a_lean_artisan((fn () => $this->commands)->call($kernel));
        }
    } catch (\Throwable $e) {
        // The app may rely on one that was left out.
    }

    return $kernel->all();
}

function commands_of_a_lean_artisan(array $ofTheKernel): array
{
    $artisan = new class (app(), app('events'), app()->version()) extends Artisan {
        /** @param mixed $command */
        public function resolve($command): ?Command
        {
            $isLeftOut = is_string($command) && preg_match('/^Illuminate\W(?!.*Work)/', $command);

            return $isLeftOut ? null : parent::resolve($command);
        }
    };
    $artisan->resolveCommands($ofTheKernel);
    if (method_exists($artisan, 'setContainerCommandLoader')) {
        $artisan->setContainerCommandLoader();
    }

    return $artisan->all();
}
