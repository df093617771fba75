"""What a host's first release needs before it is built: settings, and a lasting SQLite file.

This reads .env as text, to save the wait for a build. The booted app has the last word.
"""

import re

from deploykit.playbook import Playbook
from deploykit.releases.paths import INHERITED

MAKE_A_KEY = (
    "For a new app, `php artisan key:generate --show` in your clone makes a key. An app that "
    "has run before needs its old one, and every host the same."
)

# Needs $env_file. As in Laravel, a real variable comes first.
SETTING = r"""
setting() {
  bom=$(printf '\357\273\277')
  printenv "$1" || sed -nE "1s/^$bom//; s/^\s*(export\s+)?$1\s*=//p" "$env_file" \
    2> /dev/null | tail -n 1 | sed -E 's/(^|\s)#.*//' | tr -d "\"' \t\r"
}
has_key() { case $(setting APP_KEY) in '' | null | '(null)' | base64:) return 1 ;; esac; }
"""

_REQUIRE = r"""
for env_file in "$shared/.env" "$root/.env" "$folder/.env" "$shared/.env"; do
  [ ! -e "$env_file" ] || break
done
key_is_elsewhere() {
  [ -e "$folder/.env.${APP_ENV-}" ] || { [ -f "$folder/config/app.php" ] &&
    ! grep -qE "=>\s*env\(.APP_KEY.\)" "$folder/config/app.php"; }
}
if [ -L "$current/.env" ] && [ ! -e "$current/.env" ] && [ ! -e "$env_file" ]; then
  refuse "$env_file is gone, though the live release uses it." "Put it back, with its old APP_KEY."
elif [ ! -e "$current" ] && ! has_key && ! key_is_elsewhere; then
  [ -e "$env_file" ] || refuse "$env_file is missing." \
    "Copy .env.example there, and set APP_ENV=production, APP_DEBUG=false and APP_KEY. $make_a_key"
  [ -r "$env_file" ] || refuse "$(id -un) cannot read $env_file." "Give the file to that user."
  [ "$env_file" != "$folder/.env" ] || refuse "The repository's .env has no APP_KEY." \
    "Put the app's settings in $shared/.env, and set APP_KEY there. $make_a_key"
  refuse "$env_file has no APP_KEY, so every page would fail." "Set it there. $make_a_key"
fi
"""

# Laravel's default is a file in the release. Later releases inherit the link.
_SHARE_SQLITE = r"""
uses_sqlite() {
  [ -z "$(setting DB_URL)$(setting DATABASE_URL)" ] || return 1
  case $(setting DB_CONNECTION) in
    sqlite) ;;
    '') grep -qsE "env\(.DB_CONNECTION., *.sqlite.\)" "$folder/config/database.php" ;;
    *) return 1 ;;
  esac
}
is_new_in_release() {
  case $1 in /* | .* | */.* | *[!-_./[:alnum:]]*) return 1 ;; esac
  case $(resolved "$folder/$1") in "$(readlink -f "$folder")"/*) ;; *) return 1 ;; esac
  [ ! -e "$folder/$1" ]
}
if [ ! -e "$current" ] && uses_sqlite; then
  database=$(setting DB_DATABASE)
  if is_new_in_release "${database:=database/database.sqlite}"; then
    share "$database" file
    keep_database
  fi
fi
"""

_KEEP = rf"""
keep_database() {{
  printf '%s\n' "$database" >> "$folder/{INHERITED}"
  say notice "The SQLite database is kept in $shared/$database, so that it outlives releases."
}}
"""

_KEEP_IN_SCRATCH = r"""
keep_database() {
  [ -L "$folder/$database" ] || ln -sf "$folder/storage/scratch.sqlite" "$folder/$database"
}
"""


def require_settings(playbook: Playbook) -> str:
    """Shell that needs $folder, $root, $shared, $current and $make_a_key."""
    return "" if _writes_settings(playbook) else SETTING + _REQUIRE


def share_sqlite(playbook: Playbook, *, scratch: bool) -> str:
    """Shell to follow that, and `link_shared`. Several hosts would each get their own file."""
    if _writes_settings(playbook) or len(playbook.hosts) > 1:
        return ""
    return (_KEEP_IN_SCRATCH if scratch else _KEEP) + _SHARE_SQLITE


def _writes_settings(playbook: Playbook) -> bool:
    return any(re.search(r"\.env\b|env:decrypt|key:generate", it) for it in playbook.build or ())
