"""Code from git, by way of a mirror on each host."""

import re
from difflib import get_close_matches
from hashlib import sha256
from urllib.parse import unquote

from deploykit.errors import Refused
from deploykit.releases.paths import SitePaths
from deploykit.releases.replies import assignments, said, script
from deploykit.releases.survey import release_number
from deploykit.shell import Script

_WITH_USER = re.compile(r"(?P<scheme>[\w+.-]+://)(?P<user>[^/]*)@(?P<host>[^/]*)(?P<path>.*)", re.S)
_NOT_A_REF = re.compile(r"^$|^[-+/]|[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|[/.]$")
_COMMIT = re.compile(r"[0-9a-fA-F]{4,64}")


class Repository:
    """A URL without its credentials, which reach git through the environment alone."""

    def __init__(self, url: str) -> None:
        self.url, self.origin = url, ""
        self.env: dict[str, str] = {}
        if parts := _WITH_USER.fullmatch(url):
            user, _, password = parts["user"].partition(":")
            if parts["scheme"].lower() in ("http://", "https://"):
                self.origin = parts["scheme"] + parts["host"]
                self.url = self.origin + parts["path"]
                self.env = {
                    "DEPLOYKIT_GIT_USER": unquote(user),
                    "DEPLOYKIT_GIT_PASSWORD": unquote(password),
                }
            else:
                self.url = f"{parts['scheme']}{user}@{parts['host']}{parts['path']}"
        elif "://" in url and "@" in url and not re.match(r"[^/]+://[^/:]*(:\d+)?/", url):
            raise Refused(
                "The repository's URL seems to hold a password with a `/` in it.",
                fix="Write each `/` in the password as %2F.",
            )

    def functions(self, paths: SitePaths) -> str:
        """Shell functions for this repository. A changed URL gets a mirror of its own."""
        mirror = f"{paths.mirrors}/{sha256(self.url.encode()).hexdigest()[:16]}"
        return assignments(url=self.url, origin=self.origin, mirror=mirror) + _FUNCTIONS


_FUNCTIONS = r"""
command -v git > /dev/null || refuse "git is not on the login PATH." "Install git on the host."
unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_OBJECT_DIRECTORY
export GIT_TERMINAL_PROMPT=0 GIT_ASKPASS= SSH_ASKPASS_REQUIRE=never GCM_INTERACTIVE=never LC_ALL=C
if [ -z "${GIT_SSH-}${GIT_SSH_COMMAND-}$(git config core.sshCommand || :)" ]; then
  export GIT_SSH_COMMAND='ssh -o BatchMode=yes -o ConnectTimeout=30 -o ServerAliveInterval=20'
fi

# The empty helper turns off the host's own, which might store the password. Ours answers for one
# server only, so a submodule or a redirect elsewhere is told nothing.
git() {
  [ -z "$origin" ] || set -- -c "credential.$origin.helper=" -c "credential.$origin.helper=!f() {
    printf 'username=%s\\npassword=%s\\n' \"\$DEPLOYKIT_GIT_USER\" \"\$DEPLOYKIT_GIT_PASSWORD\"
  }; f" "$@"
  command git -c gc.autoDetach=false -c maintenance.autoDetach=false -c core.fsmonitor= \
    -c http.lowSpeedLimit=1 -c http.lowSpeedTime=120 "$@"
}
mirror() { git --git-dir="$mirror" "$@"; }
commit_of() { mirror rev-parse --quiet --verify "$1^{commit}" 2> /dev/null; }

# A scratch build may fetch beside a deploy. git inherits this lock and the kernel drops it with
# its last holder, so whoever has it knows that git's own lock files are stale.
fetch() (
  mkdir -p "${mirror%/*}" && chmod 700 "${mirror%/*}" && : >> "$mirror.lock" || exit
  exec 9> "$mirror.lock"
  timeout 600 flock 9 || refuse "Another fetch has held $mirror.lock for ten minutes." \
    "End the git process that has this file open."
  [ ! -d "$mirror" ] ||
    find "$mirror" -type f \( -name '*.lock' -o -name 'tmp_*' \) -exec rm -f {} +
  update "$@" && exit
  # A crash or a full disk can damage the mirror, which is only a cache.
  ! mirror fsck --connectivity-only > /dev/null 2>&1 && rm -rf "$mirror" && update "$@"
)
update() {
  { [ -s "$mirror/HEAD" ] || git init --quiet --bare --template= "$mirror"; } &&
    mirror fetch --quiet --force --prune --no-tags --no-recurse-submodules -- "$url" "$@"
}
fetch_all() { fetch '+refs/heads/*:refs/heads/*' '+refs/tags/*:refs/tags/*' "$@"; }
"""

_RESOLVE = r"""
case $ref in
  refs/heads/* | refs/tags/*) fetch_all; names=$ref ;;
  HEAD | refs/*) names=refs/deploykit/$ref; fetch "+$ref:$names" ;;
  *) fetch_all; names="refs/heads/$ref refs/tags/$ref" ;;
esac
match() {
  subject=$(mirror rev-list -1 --format=%s "$commit") || :
  subject=${subject#"commit $commit"}
  say match "$1" "$commit" "${subject#?}"
}
found=
for name in $names; do
  mirror show-ref --quiet --verify "$name" && commit=$(commit_of "$name") || continue
  match "$name"
  found=yes
done
if [ -n "$hex" ]; then
  # A server may give out a commit that no branch or tag leads to, but only by its full name.
  [ ${#hex} -lt 40 ] || commit_of "$hex" > /dev/null || fetch "$hex" || :
  for object in $(mirror rev-parse --disambiguate="$hex"); do
    commit=$(commit_of "$object") || continue
    match "commit $commit"
    found=yes
  done
fi
# shellcheck disable=SC2046 # a word for each ref, whose names hold no space or wildcard
[ -n "$found" ] ||
  say refs $(mirror for-each-ref --count=300 --sort=-creatordate --format='%(refname:strip=2)' \
    refs/heads refs/tags)
"""

# A name is never used twice: PHP may still hold the old files under it.
_TAKEN = r"""
for folder in "$releases"/*; do set -- "$@" "${folder##*/}"; done
[ ! -e "$root/.dep" ] || set -- "$@" "$(cat "$root/.dep/latest_release" 2> /dev/null)"
say taken "$@" "$(awk '$4 + 0 > most + 0 { most = $4 } END { print most }' "$switches" \
  2> /dev/null)"
"""

# Puts $commit, or its $subdirectory, in $folder. Needs Repository.functions.
EXPORT = r"""
app=${subdirectory:+$subdirectory/}
kind_of_artisan() { mirror cat-file -t "$commit:${app}artisan" 2> /dev/null || :; }
artisan=$(kind_of_artisan)
if [ -z "$artisan" ] && ! commit_of "$commit" > /dev/null; then
  fetch_all
  commit_of "$commit" > /dev/null || fetch "$commit" ||
    refuse "$url does not offer commit $commit to this host." \
      "If the branch was rewritten just now, deploy again."
  artisan=$(kind_of_artisan)
fi

if [ "$artisan" != blob ] && ! mirror cat-file -e "$commit:.gitmodules" 2> /dev/null; then
  found=$(mirror -c core.quotePath=false ls-tree -r --name-only "$commit" |
    sed -n 's,/artisan$,,p' | head -n 1)
  refuse "Commit $commit has no \`artisan\` ${app:+in }${app:-at its root}." \
    "Check that \`repository\` and \`ref\` name a Laravel app.${found:+ For the one in $found/, \
set subdirectory = \"$found\".}"
fi

lfs_files() { git -C "$1" ls-files ':(attr:filter=lfs)' | head -n 1; }

# `git archive` knows neither submodules nor LFS, so these get a checkout that then loses its .git.
checkout() (
  cd "$folder"
  git init --quiet --template= .
  printf '%s\n' "$mirror/objects" > .git/objects/info/alternates
  git remote add origin "$url"
  export GIT_LFS_SKIP_SMUDGE=1
  git checkout --quiet --detach "$commit"
  case $url in /* | file://*) from_disk=always ;; *) from_disk=user ;; esac
  git -c protocol.file.allow=$from_disk submodule --quiet update --init --recursive --jobs 4
  find . -name .git -prune > .git/checkouts
  while IFS= read -r entry; do
    [ -n "$(lfs_files "${entry%/*}")" ] || continue
    git lfs version > /dev/null 2>&1 ||
      refuse "$(lfs_files "${entry%/*}") is kept in Git LFS, and git-lfs is not installed." \
        "Install git-lfs on the host; without it the release would hold pointers, not files."
    git -C "${entry%/*}" lfs install --local --skip-repo > /dev/null
    git -C "${entry%/*}" lfs pull
  done < .git/checkouts
  find . -name .git -prune -exec rm -rf {} +
)

if mirror cat-file -e "$commit:.gitmodules" 2> /dev/null ||
  mirror grep -q '^[^#]*filter=lfs' "$commit" -- '*.gitattributes'; then
  checkout
else
  # sh reports only the last command of a pipe, and tar accepts some truncated input.
  broken=$({ {
    mirror --literal-pathspecs -c tar.umask=user archive "$commit" -- ${app:+"$app"} || echo yes >&3
  } | tar -xmof - -C "$folder"; } 3>&1)
  [ -z "$broken" ]
fi

[ -z "$app" ] || (
  cd "$folder"
  [ "$(cd "./$app" && pwd -P)" = "$(pwd -P)/$subdirectory" ] ||
    refuse "Commit $commit has no folder $subdirectory." "Correct \`subdirectory\` in the playbook."
  mv "./$subdirectory" .deploykit-app
  find . -mindepth 1 -maxdepth 1 ! -name '.deploykit-*' -exec rm -rf {} +
  find .deploykit-app -mindepth 1 -maxdepth 1 -exec sh -c 'mv "$@" .' sh {} +
  rmdir .deploykit-app
)
"""


def fetch_ref(paths: SitePaths, repository: Repository, ref: str) -> Script:
    """Brings the mirror up to date, and says what `ref` may mean and which names are taken."""
    if _NOT_A_REF.search(ref):
        raise Refused(
            f"{ref!r} is not the name of a branch, a tag or a commit.",
            fix="Give one of those, or HEAD, as --ref or as `ref` in the playbook.",
        )
    return script(
        repository.functions(paths) + _RESOLVE + _TAKEN,
        repository.env,
        ref=ref,
        hex=ref.lower() if _COMMIT.fullmatch(ref) else "",
        root=paths.root,
        releases=paths.releases,
        switches=paths.switches,
    )


def taken_names(paths: SitePaths) -> Script:
    return script(_TAKEN, root=paths.root, releases=paths.releases, switches=paths.switches)


def chosen_commit(output: str, repository: Repository, ref: str) -> str:
    """The one commit that `ref` means. git would settle a clash by precedence; we refuse."""
    matches = {fields[0]: fields[1] for fields in said(output, "match")}
    commits = set(matches.values())
    if len(commits) == 1:
        return commits.pop()
    if commits:
        raise Refused(
            f"The ref {ref!r} is ambiguous: it matches {' and '.join(matches)}.",
            fix="Give the full name of the one you mean.",
        )
    near = get_close_matches(ref, next(said(output, "refs"), []), n=1)
    raise Refused(
        f"{repository.url} has no branch, tag or commit {ref!r}.",
        fix=(f"Did you mean {near[0]!r}? " if near else "")
        + "Push it, or correct --ref or `ref` in the playbook.",
    )


def subject_of(output: str) -> str:
    """Of the commit that `chosen_commit` has accepted."""
    return next(subject for _, _, subject in said(output, "match"))[:200]


def next_name(outputs: list[str]) -> str:
    """A number above that of every release on every host."""
    taken = (name for output in outputs for names in said(output, "taken") for name in names)
    return str(max((release_number(name) or 0 for name in taken), default=0) + 1)
