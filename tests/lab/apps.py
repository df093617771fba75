"""Variations on the lab's app, as files to commit."""

from tests.lab.repository import job_source, migration

STORAGE = "/var/www/shop/shared/storage"
TASK = 77  # the id that the task of `scheduling` is stamped with
RUNS_A_WORKER = "in_array('queue:work', $_SERVER['argv'] ?? [])"


def booting_with(php):
    """An app that runs this code each time it boots."""
    provider = f"""<?php
class LabProvider extends Illuminate\\Support\\ServiceProvider
{{
    public function boot(): void {{ {php} }}
}}
"""
    providers = "<?php require_once __DIR__.'/provider.php'; return [LabProvider::class];"
    return {"bootstrap/provider.php": provider, "bootstrap/providers.php": providers}


def dawdling():
    """An app whose workers, having found no pause of all queues, stop short of their pop while
    `fleet.hold("pop")` lasts. The file `popping` in the shared storage says that one has."""
    return booting_with(f"""
        Event::listen(Illuminate\\Cache\\Events\\CacheMissed::class, function ($miss) {{
            if ({RUNS_A_WORKER} && $miss->key === 'illuminate:queues:paused') {{
                exec('cd {STORAGE}; while [ -e hold-pop ]; do touch popping; sleep 0.02; done');
            }}
        }});""")


def job(name, first=""):
    """A job like Stamp that runs some PHP first."""
    source = job_source(name).replace("Stamps::work(", f"{first} Stamps::work(")
    return {f"app/Jobs/{name}.php": source}


def waiting_hook(name):
    """A hook that says when it has started, and ends when `fleet.let_go(name)` is called."""
    return f"echo {name} is waiting; while [ -e {STORAGE}/hold-{name} ]; do sleep 0.02; done"


def billing(column):
    """A job, Bill, that fails unless the table `bills` has this column."""
    return job("Bill", f"app('db')->table('bills')->max('bills.{column}');")


def bills_table(column="amount", then=""):
    """The same, with the migration that makes the table."""
    create = f"Schema::create('bills', fn ($t) => $t->integer('{column}'));"
    return billing(column) | migration(0, then=create + then)


def rename_column(old="amount", new="total"):
    """PHP for a migration. It can be run again after it was cut off."""
    rename = f"Schema::table('bills', fn ($t) => $t->renameColumn('{old}', '{new}'))"
    return f"Schema::hasColumn('bills', '{old}') && {rename};"


def renaming_release(number=1, then=""):
    """Its migration renames the column that Bill needs, can be undone, and then runs some PHP."""
    back = rename_column("total", "amount")
    return billing("total") | migration(number, then=rename_column() + then, down=back)


def scheduling(cron=None):
    """An app with a scheduled task, which leaves the time that it sees in storage/clock. With no
    `cron` expression, storage/due has it."""
    when = repr(cron) if cron else "file_get_contents(storage_path('due'))"
    return booting_with(f"""
        $this->callAfterResolving(Illuminate\\Console\\Scheduling\\Schedule::class, fn ($it) =>
            $it->call(function () {{
                file_put_contents(storage_path('clock'), now()->getTimestamp());
                App\\Stamps::work({TASK});
            }})->cron({when}));""")
