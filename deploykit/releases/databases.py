"""Lets the web user and the workers write a SQLite file, and the journals beside it."""

from collections.abc import Iterable
from shlex import join

from deploykit.playbook import Playbook
from deploykit.releases.paths import SitePaths
from deploykit.releases.permissions import granting
from deploykit.releases.replies import script
from deploykit.releases.scripts import READABLE
from deploykit.shell import Script

_OPEN = r"""
# Nothing else is opened up along with a database. sshd refuses a home that others may write.
may_open() {
  [ ! "$1" -ef "$HOME" ] || return 1
  in_site "$1" || { [ -n "$first$named" ] && [ -z "$(find "$1" -mindepth 1 -maxdepth 1 \
    ! -name "$2*" ! -name '*.sqlite*' ! -name .gitignore ! -name lost+found -print -quit)" ]; }
}

all_allowed() {
  allowed "${1%/*}/" 3 || return 1
  for part in "$1" "$1-wal" "$1-shm" "$1-journal"; do
    allowed "$part" 6 2> /dev/null || [ ! -e "$part" ] || return 1
  done
}

# A journal gets the mode of its database, and its other users from the folder.
database() {
  place=${1%/*}
  [ -z "$create" ] || ! in_site "$place" || mkdir -p "$place"
  [ -n "$uids" ] && [ -d "$place" ] || return 0
  [ -e "$1" ] || [ -z "$create" ] || [ ! -w "$place" ] || : >> "$1"
  [ -e "$1" ] || return 0
  reach "$place"
  ! all_allowed "$1" || return 0
  if may_open "$place" "${1##*/}" && grant "$place" rwx; then
    # Under a default ACL no umask counts, and a copy of .env may be written here.
    inherit=$(for uid in $me $uids; do printf 'd:u:%s:rwX,' "$uid"; done)d:o::-
    setfacl -m "$inherit" -- "$place" 2> /dev/null || chmod g+s "$place"
  fi
  if allowed "$place" 3; then
    for part in "$1" "$1-wal" "$1-shm" "$1-journal"; do grant "$part" rw || :; done
  fi
  all_allowed "$1" || trouble "$names cannot write the SQLite database $1, or its folder." \
    "Let them write both, or move the file to $shared/database/ and set DB_DATABASE to match. \
That needs the acl package, or $(id -un) in their group."
}
"""


def open_databases(
    paths: SitePaths,
    playbook: Playbook,
    users: Iterable[str],
    files: Iterable[str],
    *,
    create: bool,
) -> Script:
    """With `create`, a missing file is made now, since the migrations would keep it private."""
    calls = "".join(join(["database", file]) + "\n" for file in files)
    return script(
        READABLE + granting(users) + _OPEN + calls,
        root=paths.root,
        shared=paths.shared,
        current=paths.current,
        named=playbook.web_user or "",
        create="yes" if create else "",
    )
