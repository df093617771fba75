<?php

namespace App\Jobs;

use App\Stamps;
use Illuminate\Contracts\Queue\ShouldQueue;
use Illuminate\Foundation\Queue\Queueable;

class Stamp implements ShouldQueue
{
    use Queueable;

    public function __construct(public int $id, public int $ms = 0) {}

    public function handle(): void
    {
        Stamps::work($this->id, $this->ms);
    }
}
