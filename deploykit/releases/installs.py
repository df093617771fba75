"""Starting vendor/ and node_modules/ from the live release's, where an install would give the same.

An install leaves a record: a digest of what it was given, and one of the files that it made. The
next build copies those files if both still hold. It never links them, since it may write to them.
"""

import re
from dataclasses import dataclass

from deploykit.releases.paths import INSTALLED
from deploykit.releases.replies import assignments
from deploykit.releases.scripts import ERASE


@dataclass(frozen=True)
class _Installer:
    """`functions` is shell that defines these:

    is_locked      whether what `inputs` prints decides the packages, as far as can be told ahead
    inputs         prints all that it depends on
    stands_alone   the rest of `is_locked`, once they are installed
    on_derived     runs `find` with these actions on what is made anew in each release
    finish_copy    does to a copy what the command does after unpacking the packages
    """

    tree: str
    last_file: str  # that it writes, once the packages are in place
    functions: str


# A plugin may patch packages, or put files elsewhere. php-http/discovery only adds a class.
_COMPOSER = r"""
is_locked() {
  [ -f composer.lock ] && [ -z "${COMPOSER-}" ] && ! grep -Eq \
    '"(pre-(install-cmd|command-run|operations-exec)|[a-z]*-(package-install|file-download))"' \
    composer.json
}
inputs() {
  php -v
  composer --version
  env | grep ^COMPOSER_ | grep -v ^COMPOSER_AUTH= | sort
  for home in . "${COMPOSER_HOME:-$HOME/.composer}" "${XDG_CONFIG_HOME:-$HOME/.config}/composer"; do
    cat "$home/composer.json" "$home/composer.lock" "$home/config.json"
  done
}
stands_alone() {
  packages=$(php -r 'foreach (json_decode(file_get_contents($argv[1]))->packages as $it) echo
    "$it->name $it->type/", $it->dist->type ?? "", empty($it->bin) ? "" : "/bin", "\n";' \
    "$last_file") || return
  echo "$packages" | while read -r name kind; do
    case "$name $kind" in
      'php-http/discovery '*/zip) ;;
      *' composer-'* | */path/bin) exit 1 ;;
      */path) [ -L "vendor/$name" ] || exit 1 ;;
    esac
  done
}
on_derived() {
  find vendor -mindepth 1 \( -path vendor/autoload.php -o -type f -path 'vendor/composer/*' \
    ! -path 'vendor/composer/*/*' ! -name installed.json \) -prune "$@"
}
finish_copy() { eval "$install"; }
"""

# `npm ci` would begin by deleting the copy, so it does not run. A package's install script may read
# the app, unless it is one of a few that are known not to. A failed download of an optional package
# does not fail the install.
_NPM = r"""
is_locked() {
  [ ! -e binding.gyp ] &&
    ! grep -Eqs '"link": *true|"file:' package-lock.json npm-shrinkwrap.json &&
    ! tr -d ' \t\r\n' < package.json | grep -Eq \
      '"(pre|post)?(install|prepare|dependencies)":"|"(prepublish|workspaces|patchedDependencies)":'
}
inputs() {
  npm config list | grep -vF -e "$PWD" -e "$(pwd -P)" # also the versions of Node and npm
  env | grep ^NODE_ | sort
  cat package.json package-lock.json npm-shrinkwrap.json .npmrc
}
stands_alone() {
  node -e '
    const read = (file) => JSON.parse(require("fs").readFileSync(file)).packages;
    const wanted = read(require("fs").existsSync("npm-shrinkwrap.json")
      ? "npm-shrinkwrap.json" : "package-lock.json"), there = read(process.argv[1]);
    const name = (path) => path.split("node_modules/").pop();
    const libc = process.report.getReport().header.glibcVersionRuntime ? "glibc" : "musl";
    const allows = (list, it) => !list || list.includes(it) ||
      (list.every((one) => one[0] === "!") && !list.includes("!" + it));
    const suits = (it) =>
      allows(it.os, process.platform) && allows(it.cpu, process.arch) && allows(it.libc, libc);
    const optional = new Set([wanted[""], ...Object.values(there)]
      .flatMap((it) => Object.keys(it.optionalDependencies || {})));
    const known = ["esbuild", "core-js", "@tailwindcss/oxide", "@parcel/watcher"];
    process.exit(+Object.entries(wanted).some(([path, it]) => path in there
      ? it.hasInstallScript && !known.includes(name(path))
      : optional.has(name(path)) && suits(it)));
  ' "$last_file" 2> /dev/null
}
on_derived() {
  find node_modules -mindepth 1 -path 'node_modules/.*' ! -path 'node_modules/*/*' \
    ! -name .bin ! -name .package-lock.json -prune "$@"
}
finish_copy() { :; }
"""

_INSTALLERS = {
    "composer install": _Installer("vendor", "vendor/composer/installed.json", _COMPOSER),
    "npm ci": _Installer("node_modules", "node_modules/.package-lock.json", _NPM),
}
_INSTALL = re.compile(rf"\s*(({'|'.join(_INSTALLERS)})(?: +--?[\w=,.-]+)*)(\s*|\s*&&.*)", re.S)

_REUSE = r"""
digest() { sha256sum | cut -d ' ' -f 1; }

# No program can set a file's change time, so this shows any write, also one that hides its tracks.
listing() (
  export TZ=UTC LC_ALL=C
  on_derived -o -exec stat -c '%z %N' {} +
)
live_is_untouched() { [ "$(cd "$live" && listing | digest)" = "$files" ]; } 2> /dev/null

copy_live() {
  [ -n "$current" ] && live=$(readlink -f "$current") && [ -r "$live/$record" ] &&
    read -r format given files < "$live/$record" && [ "$format $given" = "1 $key" ] || return 1
  if live_is_untouched && cp -RP "$live/$tree" . && live_is_untouched &&
    on_derived -exec rm -rf {} + && touch "$last_file"; then
    echo "$tree/ starts as a copy of that of release ${live##*/}."
  else
    echo "$tree/ of release ${live##*/} has changed since its install, or could not be copied."
    [ ! -e "$tree" ] || erase "$tree"
    return 1
  fi
}

# One of the app's scripts may have edited a package, and would then edit the copy a second time.
ends_with_last_file() {
  ended=$(TZ=UTC stat -c %z "$last_file") && [ "${ended#*.000000000}" = "$ended" ] &&
    printf '%s\n' "$listed" | LC_ALL=C awk -v ended="${ended% *}" \
      '($1 " " $2) > ended && $4 !~ /^.?vendor\/composer.?$/ { exit 1 }'
}
names_this_release() {
  set -- -e "$PWD" -e "$(pwd -P)"
  printf '%s\n' "$listed" | grep -qF "$@" || grep -rqF "$@" "$tree"
}

rm -f "$record"
if [ -e "$tree" ] || [ -L "$tree" ] || ! is_locked; then
  eval "$install"
  exit
fi
key=$({ set +e; echo "$install"; id -u; umask; uname -m; cat /etc/os-release; inputs; } 2>&1 |
  digest)
if copy_live; then copied=yes; finish_copy || exit; else copied=; eval "$install" || exit; fi

[ -f "$last_file" ] && listed=$(listing) && ends_with_last_file || exit 0
[ -n "$copied" ] || { stands_alone && ! names_this_release; } || exit 0
umask 077
echo "1 $key $(printf '%s\n' "$listed" | digest)" > "$record" || :
"""


def reusing(text: str, current: str | None) -> str:
    """The same build command, but a plain install at its start may copy from `current`."""
    if not (found := _INSTALL.fullmatch(text)):
        return text
    install, name, rest = found.groups()
    installer = _INSTALLERS[name]
    values = assignments(
        install=install,
        current=current or "",
        tree=installer.tree,
        last_file=installer.last_file,
        record=INSTALLED + installer.tree,
    )
    body = values + ERASE + installer.functions + _REUSE
    return f"install_packages() (\n{body})\ninstall_packages{rest}"
