"""The default build caches the config only where that changes nothing."""

from deploykit.releases import scripts

# `view:cache` needs composer.json, and is left out for views that are compiled in storage.
WITHOUT_COMPOSER = {
    "config/view.php": "<?php return ['compiled' => storage_path('framework/views')];"
}
HARMLESS = {
    "app/Notes.php": """<?php // env('COMMENTED')
        class Notes { function env($x) { return $this->env('A').$_SERVER['HTTP_HOST']; } }""",
    "resources/views/page.blade.php": """@env('local') {{-- env('B') --}} @endenv
        <p style="top: env(safe-area-inset-top)">""",
    "config/shop.php": "<?php return ['key' => env('PAY_KEY')];",
    "modules/Pay/config/pay.php": "<?php return ['key' => env('PAY_KEY')];",
    "tests/Case.php": "<?php env('CI');",
}
READS = {
    "app/Pay.php": "<?php return ['a'=>\\env(\n'ONE')];",
    "app/Helper.php": "<?php Illuminate\\Support\\Env::get('TWO');",
    "routes/more.php": '<?php $a ?:getenv("THREE");',
    "bootstrap/more.php": "<?php 'a'.@$_ENV['FOUR'];",
    "resources/views/vendor/config/key.blade.php": "{{ env(key: 'FIVE') }}",
    "lib/server.php": "<?php $_SERVER['SIX'];",
    "app/Computed.php": "<?php env('KEY_'.$name);",
}


def cached(site, release):
    return (site.folder(release) / "bootstrap/cache/config.php").exists()


def build(site):
    site.host.look()
    return site.build(build=None)


def start(site, files):
    site.configure()
    site.commit(files | WITHOUT_COMPOSER, delete=["composer.json"])
    return site.switch(build(site))


def test_a_cache_is_kept_until_the_code_begins_to_read_the_environment(site):
    first = start(site, HARMLESS)
    assert cached(site, first)

    for file, text in READS.items():
        site.commit({file: text})
        assert not cached(site, build(site)), file
        assert f"because {file} reads" in site.notices.splitlines()[-1]
        site.git("rm", "--quiet", file)

    site.commit(READS)
    site.deploy(build=("php artisan config:cache",))
    assert cached(site, build(site))  # the same reads give null already


def test_a_site_without_a_cache_gets_none_from_a_build_or_a_rollback(site):
    assert not cached(site, start(site, READS))

    site.commit(delete=list(READS))
    earlier = site.build(build=("php artisan optimize",))
    release = site.switch(build(site))
    assert cached(site, earlier) and not cached(site, release)
    assert list(site.folder(release).glob("bootstrap/cache/routes*.php"))

    site.run(scripts.refresh_caches(site.host.paths, earlier, "php"))
    assert not cached(site, earlier)
