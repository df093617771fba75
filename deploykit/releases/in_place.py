"""A site that is one git checkout: built aside, then updated where it stands.

All that is slow or can be refused comes first. What is left for the window is renames.
"""

from collections.abc import Sequence
from importlib.resources import files
from shlex import join

from deploykit.playbook import HostSpec, Playbook
from deploykit.releases import env_reads
from deploykit.releases.building import CHECK_VITE
from deploykit.releases.git import Repository
from deploykit.releases.paths import APPLIED, VIEWS, Release, SitePaths
from deploykit.releases.recipe import DESCRIBE
from deploykit.releases.replies import said, script
from deploykit.releases.scripts import ERASE, READABLE
from deploykit.releases.shared import borrow_shared, shared_paths
from deploykit.shell import Script

_FUNCTIONS = r"""
root=$(readlink -f "$root")
unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_OBJECT_DIRECTORY
export GIT_OPTIONAL_LOCKS=0
live() { git -C "$root" -c core.fileMode=false -c gc.auto=0 -c maintenance.auto=false "$@"; }
files() { "$php" -d memory_limit=-1 -r "$program" -- "$1" "$root" "$folder" "$update"; }
"""

_CHECK_OUT = r"""
[ ! -s "$unfinished" ] || [ "$(cut -d ' ' -f 2 "$unfinished")" = "$commit" ] ||
  refuse "An update of $root was cut short, so its files are of two commits." \
    "Run \`deploykit recover\`."
for sign in index.lock HEAD.lock MERGE_HEAD rebase-merge rebase-apply; do
  [ ! -e "$root/.git/$sign" ] ||
    refuse "git is at work in $root, or was cut short: .git/$sign exists." "Finish or abort it."
done
for name in vendor node_modules; do
  [ ! -L "$root/$name" ] || refuse "$root/$name is a link, so a build would change the live site." \
    "Replace it with a real folder."
done
old=$(live rev-parse HEAD)
commit_of "$commit" > /dev/null || fetch_all
commit_of "$old" > /dev/null || [ -n "$(live for-each-ref --contains HEAD refs/remotes)" ] ||
  refuse "$root is at commit $old, which $url does not have." \
    "Push that commit, or check that \`repository\` is the site's."
if mirror cat-file -e "$commit:.gitmodules" 2> /dev/null ||
  mirror grep -q '^[^#]*filter=lfs' "$commit" -- '*.gitattributes'; then
  refuse "Submodules and Git LFS cannot be deployed in place." "$use_releases"
fi

echo '*' > "$state/.gitignore"
[ ! -e "$update" ] || erase "$update"
mkdir -p "${update%/*}"
mkdir -m 700 "$update"
mkdir -p "$folder" "$update/new" "$update/old"
cd "$folder"
git init --quiet --template= .
printf '%s\n' "$mirror/objects" "$root/.git/objects" > .git/objects/info/alternates
git checkout --quiet --detach "$commit"
[ -f artisan ] || refuse "Commit $commit has no \`artisan\` at its root." \
  "Check that \`repository\` and \`ref\` name a Laravel app."

changes() { git diff-tree -r -z --no-renames --name-only "$@" "$old" "$commit"; }
changes > .git/changed
changes --diff-filter=A > .git/added
changes --diff-filter=D > .git/gone
git ls-files -z bootstrap/cache > .git/tracked-caches
# A gate that is still in place is not a local change.
gate=.deploykit
[ ! -f "$root/.artisan.ungated" ] ||
  [ "$(live hash-object .artisan.ungated)" != "$(live rev-parse HEAD:artisan)" ] || gate=artisan
dirty() { live diff -z --no-renames --name-only HEAD -- . ":!$gate" "$@"; }
dirty > .git/dirty
dirty "$@" > .git/dirty-code
live ls-files -oz -- . ':!.deploykit' ':!.artisan.ungated*' ':!public' ':!bootstrap/cache' "$@" \
  > .git/untracked
live ls-files -oz -- public/build "$@" >> .git/untracked
files check
files overlay
"""

_LINK = r"""
share() {
  [ -e "$root/$1" ] || return 0
  mkdir -p "$(dirname "$folder/$1")"
  rm -rf "${folder:?}/$1"
  ln -s "$root/$1" "$folder/$1"
}
"""

_READY = rf"""
mkdir -p {VIEWS} public resources/views
: > "$update/ready"
"""

_STAGE = rf"""
cd "$folder"
find . \( -path ./.git -o -path ./vendor -o -path ./node_modules -o -path ./{VIEWS} \) -prune \
  -o \( -type f -o -type l \) -print0 > .git/all
# BusyBox has no `find -cnewer`, and PHP knows only whole seconds.
TZ=UTC stat -c %z "$update/ready" > .git/times
TZ=UTC xargs -0 stat -c %z < .git/all >> .git/times
for name in vendor node_modules; do
  [ ! -d "$name" ] || cp -al "$name" "$update/new/"
done
# The cached config holds secrets, so it gets the permissions of the one before it, or of .env.
cache=bootstrap/cache/config.php model=$root/.env
[ ! -f "$root/$cache" ] || model=$root/$cache
if [ -f "$cache" ] && [ -O "$model" ]; then
  mkdir -p "$update/new/${{cache%/*}}"
  cp -p "$model" "$update/new/$cache"
elif [ -f "$cache" ]; then
  say notice "The config is not cached, because $model is not the SSH user's own."
fi
files stage
live fetch --quiet --no-tags --no-recurse-submodules "$folder" HEAD
"""

# HEAD moves last, so a checkout that names the new commit has all of it.
_UPDATE = rf"""
[ ! -e "$update/{APPLIED}" ] || exit 0
echo "1 $commit" > "$unfinished"
export KEPT="$kept" UNFINISHED="$unfinished"
files swap
: > "$update/{APPLIED}"
live diff-tree -r -z --no-renames --name-only HEAD "$commit" |
  GIT_LITERAL_PATHSPECS=1 xargs -0r git -C "$root" reset --quiet "$commit" --
live -c user.name=deploykit -c user.email= -c core.hooksPath=/dev/null \
  update-ref --create-reflog -m "deploykit $action" HEAD "$commit"
rm "$unfinished"
# The app works without this cache, so a failure must not make the update look failed.
for routes in "$folder"/bootstrap/cache/routes*.php; do
  [ -e "$routes" ] && cd "$root" &&
    APP_ROUTES_CACHE=$update/routes.php "$php" artisan route:cache --no-interaction &&
    mv -f "$update/routes.php" "bootstrap/cache/${{routes##*/}}" || :
done
"""

# A rename first, so that the slow part cannot get in the way of the next deploy.
_DISCARD = r"""
[ -d "$update" ] || exit 0
mkdir -p "$state/trash"
mv "$update" "$(mktemp -d "$state/trash/XXXXXX")"
cd /
(
  exec < /dev/null > /dev/null 2>&1 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-
  for old in "$state"/trash/*; do erase "$old" || :; done
) &
"""

USE_RELEASES = (
    "Move the site to releases/1 under `path`, make `current` a link to that, and have the web "
    "server and the workers use `current`."
)


def prepare(paths: SitePaths, release: Release, spec: HostSpec, playbook: Playbook) -> Script:
    """Checks the commit out aside, with what the live checkout holds besides its own commit."""
    repository, kept_paths = Repository(playbook.repository), shared_paths(playbook.shared)
    parts = [
        repository.functions(paths),
        join(["set", "--", *(f":!{path}" for path in kept_paths)]),
    ]
    if release.scratch:
        links = borrow_shared(playbook.shared)
    else:
        links = _LINK + "\n".join(join(["share", path]) for path in kept_paths)
    reads = env_reads.describe() if playbook.build is None else ""
    text = "".join([*parts, _CHECK_OUT, links, _READY, DESCRIBE, reads])
    return _script(text, paths, release, spec.php, playbook.env | repository.env)


def finish(paths: SitePaths, release: Release, php: str) -> Script:
    return _script(CHECK_VITE + ("" if release.scratch else _STAGE), paths, release, php)


def update(paths: SitePaths, release: Release, php: str, *, action: str, run_id: str) -> Script:
    """Running it again changes nothing."""
    return _script(_UPDATE, paths, release, php, action=action, kept=kept(paths, run_id))


def discard(paths: SitePaths, release: Release) -> Script:
    return script(ERASE + _DISCARD, state=paths.state, update=paths.update(release))


def kept(paths: SitePaths, run_id: str) -> str:
    """Where a file goes that was edited on the host, and then replaced."""
    return f"{paths.state}/kept/{run_id}"


def read_history(paths: SitePaths) -> Script:
    text = 'say history "$(git -C "$root" log --walk-reflogs -n 200 --format="%H %gs" HEAD)"'
    return script(text, root=paths.root)


def previous_commit(output: str) -> str | None:
    """What the checkout held before its present commit, but for those that were rolled back."""
    lines: Sequence[str] = next(said(output, "history"), [""])[0].splitlines()
    entries = [line.partition(" ") for line in lines]
    passed = {commit for commit, _, _ in entries[:1]}
    undone = False
    for commit, _, message in entries:
        if undone:
            passed.add(commit)
        if commit not in passed:
            return commit
        undone = message == "deploykit rollback"
    return None


def _script(
    text: str,
    paths: SitePaths,
    release: Release,
    php: str,
    env: dict[str, str] | None = None,
    **values: str,
) -> Script:
    program = files(__package__).joinpath("in_place.php").read_text(encoding="utf-8")
    return script(
        READABLE + ERASE + _FUNCTIONS + text,
        env,
        program=program.removeprefix("<?php"),
        php=php,
        commit=release.commit,
        root=paths.root,
        current=paths.root,
        shared=paths.root,
        state=paths.state,
        folder=paths.folder(release),
        update=paths.update(release),
        unfinished=f"{paths.state}/updating",
        use_releases=USE_RELEASES,
        **values,
    )
