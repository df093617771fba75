"""Lets the web user write where it must, and keeps cached secrets as private as .env."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from shlex import join

from deploykit.releases.processes import Process
from deploykit.releases.shared import inside_release


@dataclass(frozen=True)
class WebUsers:
    names: tuple[str, ...]
    undecided: tuple[str, ...] = ()  # one of these serves the site, but which is unknown


def worker_users(processes: Sequence[Process]) -> set[str]:
    return {p.user for p in processes if p.ours and p.is_daemon} - {"root", "0"}


def find_web_users(processes: Sequence[Process], me: str) -> WebUsers:
    """Who runs this site. Another site's pool must never be given its secrets."""
    others = [process for process in processes if process.user not in ("root", "0")]
    workers = worker_users(processes)
    pools = {p.user for p in others if p.serves_php} or {p.user for p in others if p.serves_web}
    if len(pools) <= 1:
        return WebUsers(tuple(sorted(workers | pools)))
    if pools & (workers | {me}):
        return WebUsers(tuple(sorted(workers | (pools & {me}))))
    return WebUsers(tuple(sorted(workers)), undecided=tuple(sorted(pools)))


_FUNCTIONS = r"""
me=$(id -u) uids= names= first=
[ -e "$current" ] || first=yes
for user; do
  uid=$(id -u -- "$user" 2> /dev/null) || [ "$user" != "$named" ] ||
    refuse "There is no user $user." "Correct \`web_user\` in the playbook."
  # One group may not hold them all, and the named user comes first.
  [ "${named:-$user}" = "$user" ] || command -v setfacl > /dev/null || continue
  case $uid in '' | 0 | "$me") ;; *) uids="$uids $uid" names="${names:+$names and }$user" ;; esac
done

memberships= # each as UID:GID, and those of the web users first
for uid in $uids ${uids:+"$me"}; do
  for gid in $(id -G "$uid"); do memberships="$memberships $uid:$gid"; done
done
in_group() { case "$memberships " in *" $1:$2 "*) ;; *) return 1 ;; esac; }

# The first group that we may hand files to and that holds every web user.
group=
for membership in $memberships; do
  gid=${membership#*:}
  [ "$me" = 0 ] || in_group "$me" "$gid" || continue
  for uid in $uids; do in_group "$uid" "$gid" || continue 2; done
  group=$gid
  break
done

# allowed PATH BITS: whether every web user has these bits (4 read, 2 write, 1 enter) on the path.
allowed() {
  # shellcheck disable=SC2046 # three numbers
  set -- "$1" "$2" $(stat -Lc '%u %g 0%a' "$1")
  [ $# = 5 ] || return 1
  acl=$(getfacl -cnpe -- "$1" 2> /dev/null) || acl=
  for uid in $uids; do
    entry=
    case $acl in *"user:$uid:"*)
      entry=$(printf '%s\n' "$acl" | sed -n "s/^user:$uid:.*:/0/p" | tr rwx- 4210) # as octal
    esac
    if [ "$uid" = "$3" ]; then bits=$(($5 >> 6))
    elif [ -n "$entry" ]; then bits=$((entry >> 6 | entry >> 3 | entry))
    elif in_group "$uid" "$4"; then bits=$(($5 >> 3))
    else bits=$(($5)); fi
    [ $((bits & $2)) = "$2" ] || return 1
  done
}

# A live site may have its own ways, which cannot be seen from here. A new one has none.
trouble() {
  [ -z "$first" ] ||
    refuse "$1" "$2 If another user runs this site, set \`web_user\` in the playbook."
  say notice "$1 $2"
}

site=$(readlink -f "$root") || :
in_site() { case $1/ in "$site"/*) ;; *) return 1 ;; esac; }

# grant PATH LETTERS: to every web user, on that one file or folder.
grant() {
  [ -O "$1" ] || [ "$me" = 0 ] || return 1
  setfacl -m "$(for uid in $uids; do printf 'u:%s:%s,' "$uid" "$2"; done)" -- "$1" 2> /dev/null ||
    { [ -n "$group" ] && chgrp "$group" "$1" && chmod "g+$2" "$1"; } 2> /dev/null
}

# Lets them through the folders that lead to this one. On a live site, a closed folder may be meant
# to keep out the user that we have taken for the web server's.
reach() {
  way=$1
  while [ -n "$first$named" ] && [ -n "$way" ]; do
    if [ $((0$(stat -c %a "$way") & 1)) = 1 ] || allowed "$way" 1; then :
    elif { in_site "$way" || [ -n "$first" ]; } && grant "$way" x; then
      in_site "$way" || say notice "$names may now pass through $way, to reach the site."
    else
      trouble "$names cannot pass through $way." "Run \`chmod o+x\` on that folder."
      return
    fi
    way=${way%/*}
  done
}
"""

_RELEASE = r"""
real=$(readlink -f "$folder") # closed to all until this is done

# Each way marks the top folder last, and what is made later inherits from its folder. So a marked
# folder, which may hold millions of files, is not walked again.
by_acl() {
  entries= fresh=
  acl=$(getfacl -cnp -- "$1" 2> /dev/null) || return 1
  for uid in $uids; do
    entries="$entries,u:$uid:rwX"
    case $acl in *"default:user:$uid:rwx"*) ;; *) fresh=yes ;; esac
  done
  [ -n "$fresh" ] || return 0
  entries=${entries#,}
  setfacl -m "$entries" -- "$1" 2> /dev/null || return 1
  [ -d "$1" ] || return 0
  inherit=$(printf %s "u:$me:rwX,$entries" | sed 's/u:/d:u:/g')
  find "$1" -mindepth 1 -user "$me" \( -type f -exec setfacl -m "$entries" {} + \
    -o -type d -exec setfacl -m "$entries,$inherit" {} + \) 2> /dev/null || :
  setfacl -m "$inherit" -- "$1"
}

by_group() {
  [ -n "$group" ] || return 1
  if [ -n "$(find "$1" -maxdepth 0 -group "$group" -perm -2070)" ]; then
    # A group is inherited but its write bit is not, and `artisan` may have started today's log.
    [ ! -d "$1/logs" ] ||
      find "$1/logs" -maxdepth 1 -type f -user "$me" ! -perm -020 -exec chmod g+w {} +
    return 0
  fi
  chgrp "$group" "$1" 2> /dev/null || return 1
  find "$1" -depth -user "$me" ! -type l -exec chgrp "$group" {} + -exec chmod g+rwX {} + \
    2> /dev/null || :
  find "$1" -depth -user "$me" -type d -exec chmod g+s {} + 2> /dev/null || :
}

writable() {
  [ -n "$uids" ] || return 0
  [ -e "$folder/$1" ] || mkdir -p "$folder/$1"
  target=$(readlink -f "$folder/$1")
  case $target in "$real"/*) reach "${real%/*}" ;; *) reach "${target%/*}" ;; esac
  by_acl "$target" || by_group "$target" || allowed "$target" 2 || {
    cause="$names cannot write to $1: ACLs are not available there, and we share no group."
    fix="Install the acl package, or add $(id -un) to the group of $names."
    if [ "$1" = bootstrap/cache ]; then say notice "$cause $fix"
    elif [ -n "$named" ]; then refuse "$cause" "$fix"
    else trouble "$cause" "$fix"; fi
  }
}

# The folder is closed as well as the file, which covers a config:cache that is run later.
seal() {
  guard=$(readlink -f "$folder/.env")
  if [ $((0$(stat -c %a "$guard") & 4)) != 0 ]; then
    guard=${guard%/*}
    [ $((0$(stat -c %a "$guard") & 1)) = 0 ] || return 0
  fi
  set -- "$folder/bootstrap/cache"
  [ ! -f "$1/config.php" ] || set -- "$1" "$1/config.php"
  chmod go= "$@"
  if readers=$(getfacl -cnpe -- "$guard" 2> /dev/null) && setfacl -b "$@" 2> /dev/null; then
    readers=$(printf '%s\n' "$readers" |
      sed -n -e '/#effective:-/d' -e 's/^\([ug]\)[a-z]*:\([0-9]*\):r.*/\1:\2/p' |
      sed "s/^u:$/u:$(stat -c %u "$guard")/; s/^g:$/g:$(stat -c %g "$guard")/")
    for reader in $readers; do
      [ "$reader" = "u:$me" ] || setfacl -m "$reader:rX" "$@"
    done
  elif [ $((0$(stat -c %a "$guard") & 040)) != 0 ] &&
    chgrp "$(stat -c %g "$guard")" "$@" 2> /dev/null; then
    chmod g+rX "$@"
  elif [ -z "$group" ] && [ "$(stat -c %u "$guard") $((0$(stat -c %a "$guard") & 040))" != "$me 0" ]
  then
    # Someone else reads .env, and nothing lets us give the cache to them alone.
    rm -f "$folder/bootstrap/cache/config.php"
    chmod go+rx "$1"
    say notice "The config is not cached, because it could not be kept as private as .env." \
      "Install the acl package, or add $(id -un) to the group of .env."
  fi
}

share_env() {
  target=$(readlink -f "$folder/.env")
  reach "${target%/*}"
  allowed "$target" 4 || grant "$target" r || :
}

[ -z "$new_env" ] || [ -z "$uids" ] || share_env
seal
if [ -n "$uids" ] && [ ! -f "$folder/bootstrap/cache/config.php" ]; then
  [ -z "$first" ] || share_env
  allowed "$folder/.env" 4 || trouble "$names cannot read .env, and the config is not cached." \
    "Let them read it, or add \`php artisan optimize\` to \`build\`."
fi
"""


def granting(users: Iterable[str]) -> str:
    """Shell functions for these users. They need $root, $current and $named (empty for none)."""
    return join(["set", "--", *users]) + _FUNCTIONS


def set_permissions(users: Iterable[str], writable: Iterable[str]) -> str:
    """Shell that also needs $folder, and $new_env (empty for no)."""
    listed = (str(inside_release("writable", text)) for text in writable)
    paths = dict.fromkeys(["storage", "bootstrap/cache", *listed])
    calls = "".join(join(["writable", path]) + "\n" for path in paths)
    return granting(users) + _RELEASE + calls
