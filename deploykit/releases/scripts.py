"""Scripts that act on one release."""

from hashlib import sha256

from deploykit.playbook import HostSpec
from deploykit.releases.paths import APPLIED, UNRELEASED, VIEWS, Release, SitePaths
from deploykit.releases.replies import assignments
from deploykit.shell import Script

# find follows no link, and stays off any disk that is mounted inside the folder.
ERASE = r"""
erase() {
  find "$1" -xdev -type d ! -perm -700 -exec chmod u+rwx {} \; || :
  find "$1" -xdev ! -type d -exec rm -f {} + || :
  [ ! -e "$1" ] || find "$1" -xdev -depth -exec rmdir {} +
}
"""

_SWITCH = rf"""
[ -d "$folder" ] || {{ echo "$folder does not exist."; exit 1; }}
if [ ! "$current" -ef "$folder" ]; then
  left=
  if [ -e "$current" ]; then left=$(readlink -f "$current") since=$(stat -c %Y "$current"); fi
  ln -sfn "releases/$name" "$current.next"
  mv -fT "$current.next" "$current"
  # The switch has happened, so a full disk must not make it look failed.
  if [ -n "$left" ]; then
    rm -f "$left/{UNRELEASED}" || :
    printf '1 %s %s %s\n' "$since" "$(date +%s)" "${{left##*/}}" >> "$switches" || :
  fi
fi
rm -f "$folder/{UNRELEASED}" || :
"""

# The marker goes last, so that half a folder is never taken for a release to roll back to.
_DISCARD = rf"""
[ -d "$folder" ] && [ ! "$current" -ef "$folder" ] || exit 0
if [ ! -L "$folder" ]; then
  for entry in "$folder"/* "$folder"/.[!.]*; do
    [ ! -e "$entry" ] || [ "$entry" = "$folder/{UNRELEASED}" ] || erase "$entry"
  done
fi
erase "$folder"
"""

# `view:cache` and `optimize` start by emptying the folder of compiled views, and by default that
# is the one which the live release serves from. `config:cache` makes this choice stick.
_OWN_VIEWS = rf"""
if [ -z "${{VIEW_COMPILED_PATH-}}" ] && [ -d {VIEWS} ]; then
  VIEW_COMPILED_PATH=$(pwd -P)/{VIEWS}
  export VIEW_COMPILED_PATH
fi
"""

# Written aside and moved in: a failure keeps the old cache, and success keeps its permissions.
_REFRESH = r"""
cache=bootstrap/cache/config.php
[ -f "$cache" ] || exit 0
# A site that runs without a cache may rely on env(), or on its workers' own variables.
if [ -e "$current" ] && [ ! -f "$current/$cache" ]; then
  rm "$cache"
  exit 0
fi
aside=$(mktemp -d "$PWD/bootstrap/cache/.refresh.XXXXXX")
trap 'rm -rf "$aside"' EXIT
APP_CONFIG_CACHE=$aside/new.php "$php" artisan config:cache --no-interaction
cp -p "$cache" "$aside/config.php"
cat "$aside/new.php" > "$aside/config.php"
mv -f "$aside/config.php" "$cache"
"""

# A folder on PATH, unlike an alias, also reaches the scripts that the command starts. Composer
# gets an entry too, because a packaged one names the system's PHP in its first line.
_HOST_PHP = r"""
(
  real=$(command -v "$php") || { echo "$php: not found"; exit 127; }
  mkdir -p "$bin"
  [ "$bin/php" -ef "$real" ] || { ln -sf "$real" "$bin/php.$$"; mv -f "$bin/php.$$" "$bin/php"; }
  if real=$(command -v composer) && head -n 1 "$real" | grep -q '^#!.*php'; then
    ln -sf "$real" "$bin/composer.phar.$$"
    mv -f "$bin/composer.phar.$$" "$bin/composer.phar"
    printf '#!/bin/sh\nexec "${0%%/*}/php" "$0.phar" "$@"\n' > "$bin/composer.$$"
    chmod +x "$bin/composer.$$"
    mv -f "$bin/composer.$$" "$bin/composer"
  else
    rm -f "$bin/composer"
  fi
)
PATH=$bin:$PATH
unset php bin
"""

_ONCE_APPLIED = rf"""
[ ! -e ../{APPLIED} ] || {{ cd "$root"; export DEPLOYKIT_RELEASE_PATH="$root"; }}
unset root
"""

READABLE = "umask go+rx\n"  # the web server must read the code, whatever the login's umask


def switch(paths: SitePaths, release: Release) -> Script:
    """Points `current` at the release in one rename. Running it again changes nothing."""
    values = assignments(
        name=release.name,
        folder=paths.release(release.name),
        current=paths.current,
        switches=paths.switches,
    )
    return Script(values + _SWITCH)


def discard(paths: SitePaths, release: Release) -> Script:
    """Removes the release, unless it is current."""
    values = assignments(folder=paths.folder(release), current=paths.current)
    return Script(values + ERASE + _DISCARD)


def refresh_caches(paths: SitePaths, release: Release, php: str) -> Script:
    """Rebuilds the release's config cache from today's .env, if it and the live one have one."""
    values = assignments(php=php, current=paths.current)
    return Script(values + _OWN_VIEWS + _REFRESH, cwd=paths.folder(release))


def command(
    paths: SitePaths, release: Release, spec: HostSpec, text: str, env: dict[str, str]
) -> Script:
    """A user's command, run in the release, where `php` and `composer` use the host's PHP."""
    prelude = assignments(root=paths.root) + _ONCE_APPLIED if paths.in_place else ""
    prelude += READABLE + _OWN_VIEWS
    if spec.php != "php":
        folder = f"{paths.state}/bin/{sha256(spec.php.encode()).hexdigest()[:12]}"
        prelude += assignments(php=spec.php, bin=folder) + _HOST_PHP
    # Without this, Composer run as root silently leaves out the app's plugins.
    env = {"COMPOSER_ALLOW_SUPERUSER": "1"} | env
    return Script(f"{prelude}{text}\n", cwd=paths.folder(release), env=env)
