import pytest

from deploykit.rollout.checks.flushing_migrations import ANY, flushes_in

CACHE = [("store", None)]


@pytest.mark.parametrize(
    ("body", "flushes"),
    [
        ("Artisan::call('cache:clear');", CACHE),
        ('Artisan::call("optimize:clear", ["--quiet" => true]);', CACHE),
        ("Artisan::call(ClearCommand::class);", CACHE),
        ("exec('php artisan cache:clear');", CACHE),
        ("Artisan::call('cache:clear file');", [("store", "file")]),
        ("Artisan::call('cache:clear', ['store' => $it]);", [("store", ANY)]),
        ("Artisan::call('cache:clear', ['--locks' => true]);", [("locks", None)]),
        ("\\Illuminate\\Support\\Facades\\Cache::flush();", CACHE),
        ("cache()\n    ->clear();", CACHE),
        ("app('cache')->store()->getStore()->flush();", CACHE),
        ("Cache::store('redis')->flush();", [("store", "redis")]),
        ("Cache::driver(config('a.b'))->flush();", [("store", ANY)]),
        ("$it = Cache::store('pages'); $it->flush();", [("store", "pages")]),
        ("Redis::flushdb();", [("connection", None)]),
        ("Redis::connection('cache')->flushDB();", [("connection", "cache")]),
        ("$r = Redis::connection('a'); $r->command('flushdb');", [("connection", "a")]),
        ("Redis::command('FLUSHALL');", [("server", None)]),
        ("Artisan::call('optimize:clear', ['--except' => 'cache']);", []),
        ("Artisan::call('view:clear'); Cache::forget('a'); $rows->flush(); flush();", []),
        ("Cache::tags(['a'])->flush(); $it = Cache::tags('b'); $it->flush();", []),
        ("/* Cache::flush(); */ // run cache:clear afterwards\n", []),
        ("} public function down() { Cache::flush();", []),
        ("$this->down(); } public function down() { Cache::flush();", CACHE),
    ],
)
def test_a_flush_that_a_migration_would_run_is_found(body, flushes):
    source = f"<?php return new class extends Migration {{ public function up() {{ {body} }} }};"
    assert [(it.of, it.name) for it in flushes_in(source)] == flushes
