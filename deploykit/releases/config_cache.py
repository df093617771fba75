"""Rebuilding the live release's config cache aside, where it can be judged before it goes live."""

from deploykit.playbook import HostSpec
from deploykit.releases.paths import APPLIED, Release, SitePaths
from deploykit.releases.replies import script
from deploykit.releases.scripts import command
from deploykit.shell import Script

UNCACHED = {"APP_CONFIG_CACHE": "bootstrap/cache/deploykit-unused.php"}  # boots on today's .env

_PRIVATE = r"""
mkdir -p "$private"
chmod 700 "$private"
"""

# To the rest of the sequence, a checkout then looks as if an update had been applied to it.
_UP_TO_DATE = rf"""
echo '*' > "$state/.gitignore"
mkdir -p "$folder"
: > "$update/{APPLIED}"
"""

_BUILD = r"""
if [ -f "$cache" ]; then
  [ -w "$(dirname "$cache")" ] || { echo "The SSH user may not replace $cache."; exit 1; }
  rm -f "$aside"
  APP_CONFIG_CACHE=$aside "$php" artisan config:cache --no-interaction --no-ansi
  [ -s "$aside" ]
  say cached "$(readlink -f "$cache")"
else
  "$php" artisan env --no-interaction --no-ansi
fi
"""

# The copy is for the permissions: the cache holds secrets, and the web server must read it.
_INSTALL = r"""
trap 'rm -f "$cache.next"' EXIT
cp -p "$cache" "$cache.next"
cat "$aside" > "$cache.next"
mv -f "$cache.next" "$cache"
"""


def aside(paths: SitePaths, run_id: str) -> str:
    return f"{_private(paths)}/config-{run_id}.php"


def prepare(paths: SitePaths, release: Release, *, dry_run: bool) -> Script:
    return script(
        _PRIVATE + (_UP_TO_DATE if paths.in_place and not dry_run else ""),
        private=_private(paths),
        state=paths.state,
        folder=paths.folder(release),
        update=paths.update(release),
    )


def build(
    paths: SitePaths,
    release: Release,
    spec: HostSpec,
    env: dict[str, str],
    cache: str | None,
    to: str,
) -> Script:
    """Says `cached` and the live cache's path, if there is one. Fails if the app does not boot."""
    text = script(_BUILD, cache=cache or "bootstrap/cache/config.php", aside=to, php=spec.php).text
    ready = command(SitePaths(paths.path), release, spec, text, env)
    return Script(ready.text, paths.release(release.name), ready.env)


def install(new: str, cache: str) -> Script:
    return script(_INSTALL, aside=new, cache=cache)


def _private(paths: SitePaths) -> str:
    return f"{paths.state}/private"
