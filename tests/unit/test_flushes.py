import pytest

from deploykit.layouts.flushes import composer_commands, first_flush


@pytest.mark.parametrize(
    ("text", "flush"),
    [
        ("php artisan cache:clear", "cache:clear"),
        ("php artisan down && php artisan 'optimize:clear' -q", "optimize:clear"),
        ("php artisan o:c", "o:c"),
        ("php artisan optimize:clear --except=views,cache", None),
        ("php artisan optimize:clear --except=cache; php artisan cache:clear", "cache:clear"),
        ("php artisan config:clear; php artisan view:cache; php artisan route:clear", None),
        ("php artisan responsecache:clear", None),
        ("php artisan permission:cache-reset", None),
    ],
)
def test_a_command_that_flushes_the_cache_is_found(text, flush):
    assert first_flush([text]) == flush


def test_only_the_scripts_that_composer_install_reaches_count():
    document = '{"scripts": {"post-autoload-dump": ["@a"], "a": "@a x", "dev": "cache:clear"}}'
    assert composer_commands(document) == ["@a", "@a x"]
    assert composer_commands("not JSON") == []
