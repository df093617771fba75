<?php

// The lab's jobs use this trait, which Laravel has from version 11 on.

namespace Illuminate\Foundation\Queue;

trait Queueable
{
    use \Illuminate\Bus\Queueable;
    use \Illuminate\Foundation\Bus\Dispatchable;
    use \Illuminate\Queue\InteractsWithQueue;
    use \Illuminate\Queue\SerializesModels;
}
