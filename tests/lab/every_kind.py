"""An app that queues one of everything that holds a name, before and after renaming it all."""

from tests.lab.support import read

RENAMES = {
    "App\\Old\\": "App\\Fresh\\",
    r"App\Old\Bill": r"App\Fresh\Invoice",
    r"App\Old\Base::$amount": "$total",
    r"App\Old\Status::Open": "Unpaid",
}
OLD = {"SPACE": "Old", "BILL": "Bill", "AMOUNT": "amount", "OPEN": "Open"}
NEW = {"SPACE": "Fresh", "BILL": "Invoice", "AMOUNT": "total", "OPEN": "Unpaid"}

_HEAD = r"""<?php namespace App\SPACE;
use Illuminate\Contracts\Queue\{ShouldBeEncrypted, ShouldBeUnique, ShouldQueue};
"""
_CLASSES = {
    "Status": "enum Status { case OPEN; case Paid; }",
    "Client": r"""class Client extends \Illuminate\Database\Eloquent\Model
        { protected $table = 'migrations'; }""",
    "Money": "class Money { function __construct(private int $cents) {} }",
    "Base": r"""abstract class Base implements ShouldQueue {
        use \Illuminate\Foundation\Queue\Queueable, \Illuminate\Bus\Batchable;
        function __construct(public string $label, protected int $AMOUNT = 5) {}
        static function say(...$words) {
            file_put_contents(storage_path('said'), implode(' ', $words)."\n", FILE_APPEND);
        }
        function handle() { self::say($this->label, $this->AMOUNT); }
    }""",
    "BILL": r"""class BILL extends Base {
        private array $kept;
        public Client $client;
        function full() {
            $this->kept = [new Money(9), Status::OPEN, 'App\\'.'Old\Bill'];
            $this->client = Client::first();
            return $this;
        }
        function handle() {
            [$money, $status, $text] = $this->kept ?? [null, null, null];
            $money && self::say(
                current((array) $money), $status === Status::OPEN, $text, $this->client->id,
                \Context::get('status') === Status::OPEN,
            );
            parent::handle();
        }
    }""",
    "Secret": "class Secret extends Base implements ShouldBeEncrypted {}",
    "Only": "class Only extends Base implements ShouldBeUnique { public $uniqueId = 'a:1'; }",
    "Shown": """class Shown extends Base implements ShouldBeUnique
        { public $uniqueFor = 3600; function displayName() { return self::class; } }""",
    "Latest": r"#[\Illuminate\Queue\Attributes\DebounceFor(60)] class Latest extends Base {}",
    "Paid": "class Paid { function __construct(public Status $status) {} }",
    "Thank": """class Thank implements ShouldQueue {
        function handle(Paid $paid) { Base::say('listener', $paid->status === Status::OPEN); }
    }""",
}
_COMMANDS = r"""<?php
use App\SPACE\{Base, BILL, Latest, Only, Paid, Secret, Shown, Status, Thank};

Artisan::command('lab:everything', function () {
    config(['queue.connections.'.config('queue.default').'.queue' => 'later']);
    Context::add('status', Status::OPEN);
    dispatch((new BILL('plain', 1))->full());
    BILL::dispatch('delayed', 2)->delay(600);
    Bus::chain([new Secret('encrypted', 3), new BILL('link', 4)])->onQueue('later')->dispatch();
    $job = new BILL('captured', 6);
    dispatch(static fn () => Base::say('closure', $job->label, Status::OPEN instanceof Status));
    Bus::batch([new BILL('member', 7)])->then(static fn () => Base::say('then'))->dispatch();
    Event::listen(Paid::class, Thank::class);
    event(new Paid(Status::OPEN));
    Latest::dispatch('superseded');
    Latest::dispatch('debounced');
    Artisan::call('lab:unique');
});
Artisan::command('lab:unique', function () {
    Only::dispatch('unique')->onQueue('later');
    Shown::dispatch('hashed')->onQueue('later');
});
Artisan::command('lab:one {label} {queue}', function ($label, $queue) {
    BILL::dispatch($label, 8)->onQueue($queue);
});
"""
_BATCHES = """<?php
$stub = file_get_contents('/usr/share/php/Illuminate/Queue/Console/stubs/batches.stub');
return eval('?>'.str_replace('{{table}}', 'job_batches', $stub));
"""
SAID = sorted(
    [
        r"9 1 App\Old\Bill 1 1",
        "plain 1",
        "delayed 2",
        "encrypted 3",
        "link 4",
        "closure captured 1",
        "member 7",
        "then",
        "listener 1",
        "debounced 5",
        "unique 5",
        "hashed 5",
    ]
)


def files(names):
    def spell(text):
        for gap, name in names.items():
            text = text.replace(gap, name)
        return text

    sources = {f"app/SPACE/{name}.php": _HEAD + body for name, body in _CLASSES.items()}
    sources["routes/console.php"] = _COMMANDS
    sources["database/migrations/0001_01_01_000002_create_batches.php"] = _BATCHES
    return {spell(path): spell(text) for path, text in sources.items()}


def commit_renames(fleet):
    fleet.commit(files(NEW), delete=["app/Old"])


def said(fleet):
    """What the jobs have said, sorted."""
    texts = (read(fleet.shop(host) / "shared/storage/said") for host in fleet.hosts)
    return sorted(line for text in texts for line in text.splitlines())
