"""Reading and replacing a site's .env. Its text travels in files, never in a script."""

from importlib.resources import files

from deploykit.playbook import HostSpec
from deploykit.releases.config_cache import UNCACHED
from deploykit.releases.paths import Release, SitePaths
from deploykit.releases.replies import script
from deploykit.releases.scripts import command
from deploykit.shell import Script

LARGEST = 1 << 18
BACKUPS_KEPT = 10

_READ = rf"""
file=$root/shared/.env
[ -e "$root/current" ] || [ ! -e "$root/artisan" ] || file=$root/.env
if [ -e "$file" ]; then
  [ -f "$file" ] && [ -r "$file" ] ||
    refuse "The SSH user may not read $file." "Give that user access to it."
  [ "$(wc -c < "$file")" -le {LARGEST} ] ||
    refuse "$file is larger than {LARGEST >> 10} kB." "Edit it on the host, then restart."
  say text "$(base64 < "$file")"
fi
say file "$file"
"""

# It is run in the folder of the new file, so that the agent masks that file's secrets too.
_CHECK = r"""
if [ -e "$file" ]; then
  real=$(readlink -f "$file")
  [ -w "$real" ] || { [ "$(stat -c %u "$real")" = "$(id -u)" ] && [ -w "${real%/*}" ]; } ||
    refuse "The SSH user may not write $real." "Give that user access to it."
fi
(umask 002; mkdir -p "${file%/*}" "$backups")
"""

_BOOT = r"""
if [ -f "$cache" ]; then
  [ -w "$(dirname "$cache")" ] || { echo "The SSH user may not replace $cache."; exit 1; }
  say cached "$(readlink -f "$cache")"
else
  aside=
fi
APP_CONFIG_CACHE=$unused "$php" -r "$boot" -- "$file" "$new" "$aside"
"""

# A rename, so that no request reads half a file. Where a copy cannot have the same owner, or the
# file has a second name, it is written over instead.
_REPLACE = r"""
real=$(readlink -f "$file")
next=$real.deploykit-next
trap 'rm -f "$next"' EXIT
umask 077
if [ ! -e "$real" ]; then
  cp "$new" "$next"
  mv "$next" "$real"
  exit
fi
if cmp -s "$real" "$new"; then exit; fi
cmp -s "$real" "$old" || { echo "Someone else has changed $file meanwhile."; exit 1; }
[ -z "$backup" ] || cp "$old" "$backup" || { rm -f "$backup"; exit 1; }
rm -f "$next"
if cp -p "$real" "$next" 2> /dev/null &&
  [ "$(stat -c '%u %g %h' "$next")" = "$(stat -c '%u %g %h' "$real")" ]; then
  chmod u+w "$next"
  cat "$new" > "$next"
  chmod "$(stat -c %a "$real")" "$next"
  mv -f "$next" "$real"
else
  cat "$new" 1<> "$real" || { cat "$old" > "$real"; exit 1; }
  truncate -s "$(wc -c < "$new")" "$real"
fi
"""

_PRUNE = rf"""
cd "$backups"
ls -t | grep '^v1-' | tail -n +{BACKUPS_KEPT + 1} | xargs -r rm -f
"""


def backup(paths: SitePaths, run_id: str) -> str:
    """An exact copy, so its name carries the format's version."""
    return f"{_backups(paths)}/v1-{run_id}.env"


def staged(paths: SitePaths, run_id: str, which: str) -> str:
    return f"{paths.state}/private/.env.{which}-{run_id}"


def read(paths: SitePaths) -> Script:
    """Says `file`, and its `text` in base64 if it exists. It needs no survey of the host."""
    return script(_READ, root=paths.root)


def check(paths: SitePaths, file: str) -> Script:
    text = script(_CHECK, file=file, backups=_backups(paths)).text
    return Script(text, cwd=f"{paths.state}/private")


def boot_on(
    paths: SitePaths,
    release: Release,
    spec: HostSpec,
    env: dict[str, str],
    *,
    file: str,
    new: str,
    cache: str | None,
    aside: str,
) -> Script:
    """Like `config_cache.build`, but with `new` in place of the app's .env."""
    boot = files("deploykit.releases").joinpath("env_boot.php").read_text(encoding="utf-8")
    text = script(
        _BOOT,
        boot=boot.removeprefix("<?php"),
        php=spec.php,
        file=file,
        new=new,
        cache=cache or "bootstrap/cache/config.php",
        aside=aside,
        unused=UNCACHED["APP_CONFIG_CACHE"],
    ).text
    ready = command(SitePaths(paths.path), release, spec, text, env)
    return Script(ready.text, paths.release(release.name), ready.env)


def replace(file: str, *, old: str, new: str, backup: str) -> Script:
    """Keeps its owner, mode and links. Fails unless it holds what `old` or `new` holds."""
    return script(_REPLACE, file=file, old=old, new=new, backup=backup)


def restore(file: str, *, new: str, backup: str) -> Script:
    """Undoes `replace`. With no backup, that never got as far as the file."""
    return script('[ -e "$new" ] || exit 0' + _REPLACE, file=file, old=new, new=backup, backup="")


def prune_backups(paths: SitePaths) -> Script:
    return script(_PRUNE, backups=_backups(paths))


def _backups(paths: SitePaths) -> str:
    return f"{paths.state}/env-backups"
