"""An app with many classes of job, and any number of its jobs with varied values."""

import contextlib
import random
import re
import uuid
from functools import partial

from tests.conformance.apps import laid_out, run_script, share_database, write
from tests.lab.jobs import QUEUE_PREFIX

DISPATCHED = 10_000  # by Laravel itself; the rest are these with other values

# A property's declaration, and the PHP that makes a value for it.
PROPERTIES = [
    ("public int $orderId", "mt_rand(1, 99999999)"),
    ("public string $subject", "words(1, 8)"),
    ("public \\App\\Models\\User $user", "user()"),
    ("protected float $amount", "mt_rand(1, 999999) / 100"),
    ("public ?string $note", "mt_rand(0, 2) ? words(0, 30) : null"),
    ("public array $ids", "many(12, fn () => mt_rand(1, 999999))"),
    ("public \\App\\Status $status", "App\\Status::cases()[mt_rand(0, 3)]"),
    ("private string $email", "'user'.mt_rand().'@example.com'"),
    ("public \\Illuminate\\Support\\Carbon $due", "now()->addSeconds(mt_rand(0, 9999999))"),
    ("public bool $urgent", "(bool) mt_rand(0, 1)"),
    ("public array $tags", "many(5, fn () => words(1, 2))"),
    ("public ?int $parentId", "mt_rand(0, 1) ? mt_rand() : null"),
    ("public array $options", "['locale' => words(1, 1), 'page' => mt_rand(1, 500)]"),
]
_SHARED = {
    "app/Status.php": "<?php namespace App; "
    "enum Status { case New; case Paid; case Sent; case Lost; }",
    "app/Models/User.php": "<?php namespace App\\Models; "
    "class User extends \\Illuminate\\Database\\Eloquent\\Model {}",
}
_HELPERS = """<?php
mt_srand(1);
function words($least, $most) {
    $words = ['order', 'invoice', 'the', '"quoted"', "it's", 'Zürich', '東京',
        'a/b', 'ready;', 'No. 7'];
    $count = mt_rand($least, $most);
    return implode(' ', array_map(fn () => $words[mt_rand(0, 9)], array_fill(0, $count, 0)));
}
function many($most, $make) { return array_map($make, array_fill(0, mt_rand(0, $most), 0)); }
function user() {
    return (new App\\Models\\User)->newFromBuilder(['id' => mt_rand(1, 999999)], 'sqlite');
}
"""


def app_files(classes, *, encrypted=False):
    """Gives the app's files, and a script that dispatches as many jobs as its argument says."""
    chance, files, makers = random.Random(1), dict(_SHARED), []
    queue = "\\Illuminate\\Contracts\\Queue\\"
    interfaces = f"{queue}ShouldQueue" + f", {queue}ShouldBeEncrypted" * encrypted
    for number in range(classes):
        declared, values = zip(*chance.sample(PROPERTIES, chance.randint(2, 6)), strict=True)
        files[f"app/Jobs/Job{number}.php"] = f"""<?php namespace App\\Jobs;
            class Job{number} implements {interfaces} {{
                use \\Illuminate\\Foundation\\Queue\\Queueable;
                public function __construct({", ".join(declared)}) {{}}
                public function handle(): void {{}}
            }}"""
        makers.append(f"fn () => new App\\Jobs\\Job{number}({', '.join(values)})")
    script = f"""{_HELPERS} $makers = [{", ".join(makers)}];
        for ($n = (int) $_SERVER['argv'][1]; $n; $n--) dispatch($makers[array_rand($makers)]());"""
    return files, script


@contextlib.contextmanager
def waiting(php, valkey, jobs, *, classes=40, encrypted=False):
    """Two equal checkouts of the app, with so many jobs on its default queue."""
    files, script = app_files(classes, encrypted=encrypted)
    with laid_out(files, files, php, valkey) as apps:
        write(apps.folder / "dispatch.php", script)
        run_script(apps, apps.before, "queue.php", str(min(jobs, DISPATCHED)))
        share_database(apps)
        fill(valkey.client(), jobs, partial(_varied, chance=random.Random(1)))
        yield apps


def fill(client, jobs, vary=list):
    """Makes the default queue so long, with copies of its jobs under new identities."""
    key, start = QUEUE_PREFIX + "default", len(b'{"uuid":"')
    originals = client.lrange(key, 0, -1)
    while missing := jobs - client.llen(key):
        copies = vary(originals[:missing])
        client.rpush(key, *(b"%s%s%s" % (it[:start], _uuid(), it[start + 36 :]) for it in copies))


def _uuid():
    return str(uuid.uuid4()).encode()


def _varied(payloads, chance):
    """New numbers and words, in payloads that stay valid."""
    digits = bytes.maketrans(b"123456789", bytes(chance.sample(b"123456789", 9)))
    pieces = re.split(rb"(;i:)(\d{3,})", b"\n".join(payloads))
    pieces[2::3] = [number.translate(digits) for number in pieces[2::3]]
    text = b"".join(pieces)
    for word in (b" order ", b" invoice "):
        text = text.replace(word, bytes(chance.sample(word, len(word))))
    return text.split(b"\n")
