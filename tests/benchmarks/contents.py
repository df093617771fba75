"""Queues that hold one sort of content or all of them, each in eight classes."""

import contextlib

from tests.benchmarks.audit_jobs import fill
from tests.conformance.apps import laid_out, run_script, share_database, write

DISPATCHED = 30_000  # by Laravel itself; the rest are copies of these

# `any('Jobs\Job', ...)` makes an object of one of the eight classes.
CONTENTS = {
    "Scalars": "dispatch(job(mt_rand(), text(200), mt_rand() / 7))",
    "Models and dates": "dispatch(job(user(), Collection::make(many(6, 'user')), now()))",
    "Mail": "Mail::to(text(12).'@example.com')->queue(any('Mail\\Mail', user(), text(40)))",
    "Notifications": "user()->notify(any('Notifications\\Note', user(), text(40)))",
    "Irregular nested arrays": "dispatch(job(text(30), data(2)))",
    "Lists of objects with enums": "dispatch(job(many(6, 'line')))",
    "Chains of random classes": "Bus::chain([job(1), job(2), ...many(2, 'job')])->dispatch()",
    "Irregular stdClass trees": "dispatch(job(json_decode(json_encode(data(2)))))",
    "Closures": "$text = text(20); dispatch(function () use ($text) { return $text; })",
}
_QUEUED = "implements \\Illuminate\\Contracts\\Queue\\ShouldQueue"
_TRAITS = "use \\Illuminate\\Bus\\Queueable, \\Illuminate\\Queue\\SerializesModels;"
_CONSTRUCTOR = "function __construct(public $a = null, public $b = null, public $c = null) {}"
_CLASSES = {
    ("Jobs", "Job"): ("", "function handle() {}"),
    ("Mail", "Mail"): ("extends \\Illuminate\\Mail\\Mailable", ""),
    ("Notifications", "Note"): (
        "extends \\Illuminate\\Notifications\\Notification",
        "function via() { return ['mail']; } function toMail() {}",
    ),
}
FILES = {
    "app/Currency.php": "<?php namespace App; enum Currency { case EUR; case USD; case GBP; }",
    "app/Line.php": f"<?php namespace App; class Line {{ {_CONSTRUCTOR} }}",
    "app/Models/User.php": "<?php namespace App\\Models; class User extends "
    "\\Illuminate\\Database\\Eloquent\\Model { use \\Illuminate\\Notifications\\Notifiable; }",
    **{
        f"app/{folder}/{name}{n}.php": f"<?php namespace App\\{folder}; "
        f"class {name}{n} {parent} {_QUEUED} {{ {_TRAITS} {_CONSTRUCTOR} {methods} }}"
        for (folder, name), (parent, methods) in _CLASSES.items()
        for n in range(8)
    },
}
HELPERS = """<?php
use Illuminate\\Database\\Eloquent\\Collection;
mt_srand(1);
function any($name, ...$values) { return new ('App\\\\'.$name.mt_rand(0, 7))(...$values); }
function job(...$values) { return any('Jobs\\Job', ...$values); }
function text($most) { return Str::random(mt_rand(1, $most)); }
function many($most, $make) { return array_map($make, array_fill(0, mt_rand(0, $most), 0)); }
function user() { return (new App\\Models\\User)->newFromBuilder(['id' => mt_rand()], 'sqlite'); }
function line() {
    $note = mt_rand(0, 1) ? text(40) : null;
    return new App\\Line(mt_rand(), App\\Currency::cases()[mt_rand(0, 2)], $note);
}
function data($depth) {
    $keys = ['id', 'name', 'amount', 'meta', 'items', 'status', 'email', 'flags'];
    $value = fn () => match (mt_rand(0, $depth ? 5 : 3)) {
        0 => mt_rand(), 1 => text(30), 2 => null, 3 => true,
        4 => data($depth - 1), 5 => many(3, fn () => data(0)),
    };
    return array_map($value, array_flip(array_filter($keys, fn () => mt_rand(0, 2))));
}
"""


@contextlib.contextmanager
def waiting(contents, php, valkey, jobs):
    """Each job holds one of these contents, chosen at random."""
    cases = "".join(f"case {n}: {CONTENTS[it]}; break;\n" for n, it in enumerate(contents))
    choice = f"switch (mt_rand(0, {len(contents) - 1})) {{\n{cases}}}"
    with laid_out(FILES, FILES, php, valkey) as apps:
        script = f"{HELPERS} for ($n = 0; $n < {min(jobs, DISPATCHED)}; $n++) {choice}"
        write(apps.folder / "dispatch.php", script)
        run_script(apps, apps.before, "queue.php")
        share_database(apps)
        fill(valkey.client(), jobs)
        yield apps
