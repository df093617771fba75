"""Files and folders that outlive releases."""

from collections.abc import Iterable
from pathlib import PurePosixPath
from shlex import join

from deploykit.errors import Refused
from deploykit.releases.committed import ADD_COMMITTED
from deploykit.releases.paths import INHERITED, REVISION, VIEWS

# A build rewrites these, so sharing one would change the live release under its feet.
_PER_RELEASE = ("artisan", "vendor", REVISION, "bootstrap/cache/config.php", VIEWS)


def inside_release(key: str, text: str) -> PurePosixPath:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise Refused(
            f"{text!r} in `{key}` is not a path inside the release.",
            fix='Write it from the root of the app, like "public/uploads".',
        )
    return path


def shared_paths(listed: Iterable[str]) -> dict[str, str]:
    """Each outermost path, and whether to start it as a "file" or a "folder" if none exists."""
    kinds = {PurePosixPath(".env"): "file", PurePosixPath("storage"): "folder"}
    for text in listed:
        path = inside_release("shared", text)
        if any(PurePosixPath(own).is_relative_to(path) for own in _PER_RELEASE):
            raise Refused(
                f"{text!r} cannot be shared: building a release would rewrite the live one's.",
                fix="Remove it from `shared` in the playbook.",
            )
        kinds.setdefault(path, "file" if "." in path.name and text[-1] != "/" else "folder")
    return {
        str(path): kind for path, kind in kinds.items() if kinds.keys().isdisjoint(path.parents)
    }


_COMMON = r"""
is_sqlite() { [ -f "$1" ] && [ "$(head -c 15 "$1" | tr -d '\0')" = 'SQLite format 3' ]; }

# Replacing the release's copy must not reach through a link that the repository holds.
make_room() {
  parent=$1
  while [ "$parent" != "${parent%/*}" ]; do
    parent=${parent%/*}
    [ ! -L "$folder/$parent" ] || refuse "$1 is inside ${parent#./}, a link in the repository." \
      "Name the place that the link leads to in \`shared\`, or remove the link."
  done
  make_parent "$folder/$1"
}

make_parent() { [ -d "${1%/*}" ] || mkdir -p "${1%/*}"; }

start_empty() { if [ "$2" = folder ]; then mkdir -p "$1"; else : > "$1"; fi; }
"""

_SKELETON = r"""
for part in app/public framework/cache/data framework/sessions framework/views logs; do
  [ -d "$folder/storage/$part" ] || mkdir -p "$folder/storage/$part"
done
"""

# The live release's links to data. Of a release of ours, only those that it inherited: the
# playbook names the others, and may drop them.
_LIVE_LINKS = rf"""
real_releases=$(readlink -f "$releases") || :
in_a_release() {{
  case $(readlink -f "$1") in "$real_releases"/*) ;; *) return 1 ;; esac
}}

all_links() {{
  [ ! -f {INHERITED} ] || {{ tail -n +2 {INHERITED}; return; }}
  # A folder that is closed to us, or has just gone, holds no link of ours. Other errors count.
  {{ errors=$(LC_ALL=C find . \( -path ./vendor -o -name node_modules -o -name .git \
    -o -path ./bootstrap/cache -o -path ./artisan \) -prune -o -type l -print 2>&1 >&3); }} 3>&1 ||
    ! printf '%s\n' "$errors" | grep -vE 'Permission denied|No such file' >&2
}}

live_links() (
  cd "$current" 2> /dev/null || exit 0
  links=$(all_links) || exit
  printf '%s\n' "$links" | while IFS= read -r link; do
    link=${{link#./}}
    if [ -L "$link" ] && ! in_a_release "./$link"; then printf '%s\n' "$link"; fi
  done
)

# Whether the link leads to its data by way of another, as public/storage does.
is_indirect() (
  cd "$(dirname "$current/$1")"
  hop=$(readlink "$current/$1")
  case $hop in /*) ;; *) hop=$(pwd -P)/$hop ;; esac
  hop=$(printf '%s\n' "$hop" | sed -E -e :a -e 's,/\.?/,/,' -e ta -e 's,/[^/]+/\.\./,/,' -e ta)
  case $hop in "$releases"/* | "$current"/* | "$real_releases"/*) ;; *) exit 1 ;; esac
)
"""

_INHERIT = rf"""
rm -f "$folder/{INHERITED}"
echo 1 > "$folder/{INHERITED}"
links=$(live_links)
printf '%s\n' "$links" | while IFS= read -r link; do
  [ -n "$link" ] || continue
  [ ! -L "$folder/$link" ] && [ ! "$folder/$link" -ef "$current/$link" ] || continue
  case $link in .env | storage) continue ;; esac
  ! is_indirect "$link" && [ -e "$current/$link" ] || continue
  inherit "$link"
  printf '%s\n' "$link" >> "$folder/{INHERITED}"
done
"""

# These wait for the build, which usually makes them itself. Needs $folder, $current and $releases.
KEEP_LATE_LINKS = rf"""{_LIVE_LINKS}
links=$(live_links)
printf '%s\n' "$links" | while IFS= read -r link; do
  [ -n "$link" ] || continue
  [ ! -e "$folder/$link" ] && [ ! -L "$folder/$link" ] || continue
  mkdir -p "$(dirname "$folder/$link")"
  ln -s "$(resolved "$current/$link")" "$folder/$link"
  printf '%s\n' "$link" >> "$folder/{INHERITED}"
done
"""

_SHARE = r"""
inherit() {
  make_room "$1"
  add_committed "$1" "$current/$1"
  rm -rf "${folder:?}/$1"
  ln -s "$(readlink -f "$current/$1")" "$folder/$1"
}

# The live release keeps using the data, so it is moved, not copied, and a link takes its place.
# A file is never absent; a folder only between two system calls.
carry_over() {
  ! is_sqlite "$live" || refuse "The live release holds the SQLite database $1." \
    "Stop what uses it, move it to $kept, and leave a link in its place."
  "$php" -r '
    list(, $live, $kept) = $argv;
    $link = "$live.deploykit-" . getmypid();
    if (!symlink($kept, $link)) exit(1);
    if (!(is_dir($live) ? rename($live, $kept) : link($live, $kept))) exit(1 | unlink($link));
    if (rename($link, $live)) exit(0);
    is_dir($kept) ? rename($kept, $live) : unlink($kept);
    exit(1 | unlink($link));
  ' -- "$live" "$kept" ||
    refuse "The live release holds $1, and it could not be moved to $kept." \
      "Move it there yourself, and leave a link in its place."
  say notice "$1 was moved from the live release to $kept, and a link left in its place."
}

# Both exist. That is harmless only if the live one holds nothing that would be left behind.
require_nothing_lost() {
  lost=$(find -H "$live" -type f ! -name .gitignore -exec sh -c '
    live=$1 kept=$2 new=$3; shift 3
    for file; do
      rest=${file#"$live"}
      cmp -s "$file" "$kept$rest" || cmp -s "$file" "$new$rest" || { printf "%s\n" "$file"; exit; }
    done' sh "$live" "$kept" "$folder/$1" {} + || echo "$live")
  [ -z "$lost" ] ||
    refuse "The live release has its own $1, and $kept lacks this: $(echo "$lost" | head -n 1)." \
      "Merge $live into $kept, then replace it with a link to that."
}

share() {
  kept=$shared/$1 live=$current/$1
  # Forge and Envoyer keep such paths beside releases/, and have no shared/.
  if [ ! -e "$kept" ] && [ -e "$root/$1" ] && ! in_a_release "$root/$1" &&
    { [ "$live" -ef "$root/$1" ] || [ ! -e "$current" ]; }; then
    make_room "$1"
    add_committed "$1" "$root/$1"
    rm -rf "${folder:?}/$1"
    ln -s "$root/$1" "$folder/$1"
    return
  fi
  make_room "$1"
  make_parent "$kept"
  [ -e "$kept" ] || [ ! -L "$kept" ] ||
    refuse "$kept is a link that leads nowhere." "Restore what it points to, or remove it."
  ! in_a_release "$kept" || refuse "$kept leads into a release, and would be pruned with it." \
    "Move the data itself to $kept, and leave a link in the release."
  if [ -e "$live" ] && [ ! "$live" -ef "$kept" ]; then
    live=$(readlink -f "$live")
    if [ -e "$kept" ]; then
      require_nothing_lost "$1"
    elif in_a_release "$live"; then
      carry_over "$1"
    else
      ln -s "$live" "$kept"
    fi
  fi
  if [ ! -e "$kept" ]; then
    if [ -e "$folder/$1" ]; then
      rm -rf "$kept.deploykit-seed"
      cp -RH "$folder/$1" "$kept.deploykit-seed"
      mv -T "$kept.deploykit-seed" "$kept"
    else
      start_empty "$kept" "$2"
    fi
    if [ "$1" = .env ]; then chmod 600 "$kept"; say new-env "$kept"; fi
  else
    add_committed "$1" "$kept"
  fi
  rm -rf "${folder:?}/$1"
  # A relative link survives a move of the whole site, but not releases/ being a link itself.
  up=../.. below=$1
  while [ "$below" != "${below#*/}" ]; do up=$up/.. below=${below#*/}; done
  ln -s "$up/shared/$1" "$folder/$1"
  [ "$folder/$1" -ef "$kept" ] || ln -sfn "$kept" "$folder/$1"
}
"""

# A scratch build gets copies, so that no command of it writes to shared data. A database is
# linked, because a copy of one in use may be torn.
_BORROW = r"""
borrow() {
  mkdir -p "$(dirname "$2")"
  rm -rf "$2"
  if is_sqlite "$1" || [ "${1##*.}" = sqlite ]; then ln -s "$1" "$2"; else cp "$1" "$2"; fi
}

inherit() { share "$1" folder "$current/$1"; }

share() {
  kept=${3:-$shared/$1}
  [ -e "$kept" ] || kept=$current/$1
  [ -e "$kept" ] || [ -e "$current" ] || kept=$root/$1
  make_room "$1"
  [ ! -L "$folder/$1" ] || rm "$folder/$1"
  if [ -f "$kept" ]; then
    borrow "$kept" "$folder/$1"
  elif [ -d "$kept" ]; then
    mkdir -p "$folder/$1"
    # Of a folder, only what an app may need in order to boot: databases, keys and credentials.
    for file in "$kept"/*.sqlite* "$kept"/*/*.sqlite* "$kept"/*.db "$kept"/*/*.db \
      "$kept"/*.key "$kept"/*/*.key "$kept"/*.pem "$kept"/*/*.pem "$kept"/*.json "$kept"/app/*.json
    do
      if [ -f "$file" ] && [ -r "$file" ]; then borrow "$file" "$folder/$1${file#"$kept"}"; fi
    done
  elif [ ! -e "$folder/$1" ]; then
    start_empty "$folder/$1" "$2"
  fi
}
"""

# What users write to such a path would be pruned. Needs $folder, $shared and $current.
NOTICE_DROPPED_LINKS = r"""
[ ! -d "$current" ] || (
  cd "$current"
  find . -maxdepth 3 \( -name vendor -o -name node_modules \) -prune -o -type l -print |
    while IFS= read -r link; do
      [ ! "$link" -ef "$folder/$link" ] || continue
      case $(readlink -f "$link") in "$(readlink -f "$shared")"/*) ;; *) continue ;; esac
      say notice "${link#./} leads into shared/ in the live release, but not in the new one." \
        "If it is still needed, add it to \`shared\`, or have \`build\` make the link."
    done
)
"""


def link_shared(listed: Iterable[str], *, scratch: bool) -> str:
    """Shell that needs $folder, $root, $shared, $current, $releases and $php."""
    functions = _COMMON + _LIVE_LINKS + (_BORROW if scratch else ADD_COMMITTED + _SHARE)
    return functions + _calls(listed) + _INHERIT + _SKELETON


def borrow_shared(listed: Iterable[str]) -> str:
    """For a scratch build beside a site that is one checkout."""
    return _COMMON + _BORROW + _calls(listed) + _SKELETON


def _calls(listed: Iterable[str]) -> str:
    paths = shared_paths(listed)
    calls = [join(["share", path, kind]) for path, kind in paths.items()]
    if "auth.json" not in paths:
        calls.append('[ ! -f "$shared/auth.json" ] || share auth.json file')
    return "\n".join(calls)
