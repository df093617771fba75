"""Files that are committed inside a shared folder, such as a template under storage/."""

from deploykit.releases.paths import ARTIFACT

# An artifact may have been packed on a laptop, along with its uploads and keys. Its .gitignore
# files tell those apart.
_IS_COMMITTED = rf"""
is_committed() (
  [ -e "$folder/{ARTIFACT}" ] || exit 0
  at=$folder rest=$1 verdict=0
  while :; do
    [ ! -f "$at/.gitignore" ] || while read -r rule || [ -n "$rule" ]; do
      rule=${{rule%[[:cntrl:]]}} ignores=1
      case $rule in '!'*) rule=${{rule#?}} ignores=0 ;; esac
      rule=${{rule%/}}
      [ -n "$rule" ] || continue
      # shellcheck disable=SC2254 # a rule is a pattern
      case /$rest in $rule | $rule/* | */$rule | */$rule/*) verdict=$ignores ;; esac
    done < "$at/.gitignore"
    case $rest in */*) at=$at/${{rest%%/*}} rest=${{rest#*/}} ;; *) exit "$verdict" ;; esac
  done
)
"""

_ADD = r"""
# The link is about to hide what the repository has in that folder, so $2 gets what it lacks.
# Laravel's own working files, and half of a SQLite database, would only do harm there.
add_committed() (
  [ -d "$folder/$1" ] && [ ! -L "$folder/$1" ] && [ -d "$2" ] || exit 0
  cd "$folder/$1"
  [ -z "$(find -H "$2" -maxdepth 0 -perm -020)" ] || umask g+w
  files=$(find . \( -type f -o -type l \) ! -name '*-wal' ! -name '*-shm' ! -name '*-journal')
  differing=$(printf '%s\n' "$files" | while IFS= read -r file; do
    name=$1${file#.} to=$2${file#.}
    case $name in "$1" | storage/framework/* | storage/logs/*) continue ;; esac
    is_committed "$name" || continue
    if [ ! -e "$to" ] && [ ! -L "$to" ]; then
      add_file "$file" "$to" || [ "${file##*/}" = .gitignore ] || exit
    elif [ "${file##*/}" != .gitignore ] && [ ! -L "$file" ] && ! cmp -s "$file" "$to"; then
      printf '%s\n' "$name"
    fi
  done) || refuse "The files that are committed under $1 could not all be copied to $2." \
    "Let $(id -un) write there, or take them out of the repository."
  [ -z "$differing" ] || say notice "The commit's own copy of these differs from the shared one," \
    "which stays: $(printf '%s\n' "$differing" | sed -e '6 { s/.*/and more/; q; }' | tr '\n' ' ')"
)

# Written aside and linked in, so that it is whole and replaces nothing. Some disks have no links.
add_file() {
  mkdir -p "${2%/*}" || return
  [ ! -L "$1" ] || { cp -P "$1" "$2"; return; }
  aside=$2.deploykit-seed
  cat "$1" > "$aside" && { [ ! -x "$1" ] || chmod +x "$aside"; } || return
  ln "$aside" "$2" 2> /dev/null || mv -n "$aside" "$2" || [ -e "$2" ] || return
  rm -f "$aside"
}
"""

ADD_COMMITTED = _IS_COMMITTED + _ADD  # shell functions, which need $folder
