"""The scripts that come before and after a release's build commands."""

from collections.abc import Iterable

from deploykit.playbook import HostSpec, Playbook
from deploykit.releases import env_reads, first_deploy
from deploykit.releases.deployer import CLAIM_NAME
from deploykit.releases.git import EXPORT, Repository
from deploykit.releases.paths import BAD_RELEASE, REVISION, UNRELEASED, VIEWS, Release, SitePaths
from deploykit.releases.permissions import set_permissions
from deploykit.releases.processes import DESCRIBE_HOST
from deploykit.releases.recipe import DESCRIBE
from deploykit.releases.replies import script
from deploykit.releases.scripts import READABLE
from deploykit.releases.shared import KEEP_LATE_LINKS, NOTICE_DROPPED_LINKS, link_shared
from deploykit.releases.uploads import unpack
from deploykit.shell import Script

# The folder stays closed until `finish` has protected the secrets that the build caches in it.
_CREATE = rf"""
[ -d "${{folder%/*}}" ] || mkdir -p "${{folder%/*}}"
mkdir -m 700 "$folder"
: > "$folder/{UNRELEASED}"
"""

_STAMP = rf"""
[ -f "$folder/artisan" ] || refuse "Commit $commit has no \`artisan\` at its root." \
  "Check that \`repository\` and \`ref\` name a Laravel app, and that it is not export-ignored."
# Caches that were committed by mistake would hide the host's own settings.
rm -f "$folder/{REVISION}" "$folder/{BAD_RELEASE}" "$folder"/bootstrap/cache/*.php
env printf '%s\n' "$commit" > "$folder/{REVISION}"
mkdir -p "$folder/{VIEWS}" "$folder/public" "$folder/resources/views"
"""

# Laravel's welcome page looks for the manifest before it uses @vite, so it does not count.
CHECK_VITE = r"""
cd "$folder"
if grep -qs laravel vite.config.* || [ -n "$(
  grep -rlsE '(^|[^@])@vite *\(' resources/views |
    while IFS= read -r view; do grep -q manifest.json "$view" || echo "$view"; done
)" ]; then
  [ -s public/build/manifest.json ] || [ -n "$(
    find public*/ -mindepth 2 -maxdepth 4 -name '*manifest*.json' ! -path '*/.vite/*' \
      ! -path 'public*/vendor/*' -exec grep -l '"file"' {} + 2> /dev/null
  )" ] || refuse "The app uses Vite, but the build left no public/build/manifest.json." \
    "Add a build script to package.json, or \`npm ci && npm run build\` to your own \`build\`. \
If the app has no assets, remove vite.config.js and @vite."
  if [ -f public/hot ]; then
    rm public/hot
    say notice "public/hot was left out, because it points every page at a Vite dev server."
  fi
fi
"""

# Blade takes a view that was compiled in the same second as its source was written for stale, and
# the web user may not be able to touch it.
_OPEN = rf"""
[ ! -d "$folder/{VIEWS}" ] ||
  find "$folder/{VIEWS}" -type f -user "$me" -exec touch -d "@$(($(date +%s) + 1))" {{}} +
chmod go+rx "$folder"
"""


def prepare(paths: SitePaths, release: Release, spec: HostSpec, playbook: Playbook) -> Script:
    """Puts the code and the shared paths in place, and reports what decides the next steps."""
    repository = Repository(playbook.repository)
    code = unpack(paths, release) if release.artifact else repository.functions(paths) + EXPORT
    parts = [READABLE, "" if release.scratch else CLAIM_NAME, _CREATE, code, _STAMP]
    parts += [
        first_deploy.require_settings(playbook),
        link_shared(playbook.shared, scratch=release.scratch),
        first_deploy.share_sqlite(playbook, scratch=release.scratch),
        DESCRIBE,
        DESCRIBE_HOST,
    ]
    parts += [env_reads.describe()] if playbook.build is None else []
    return script(
        "".join(parts),
        playbook.env | repository.env,
        folder=paths.folder(release),
        commit=release.commit,
        subdirectory=playbook.subdirectory,
        root=paths.root,
        releases=paths.releases,
        shared=paths.shared,
        current=paths.current,
        php=spec.php,
        make_a_key=first_deploy.MAKE_A_KEY,
    )


def finish(
    paths: SitePaths, release: Release, playbook: Playbook, users: Iterable[str], *, new_env: bool
) -> Script:
    """Checks what was built and, unless it is scratch, opens it to the web user."""
    parts = [READABLE, CHECK_VITE if release.needs_assets else ""]
    if not release.scratch:
        parts += [
            KEEP_LATE_LINKS,
            NOTICE_DROPPED_LINKS,
            set_permissions(users, playbook.writable),
            _OPEN,
        ]
    return script(
        "".join(parts),
        root=paths.root,
        releases=paths.releases,
        shared=paths.shared,
        current=paths.current,
        folder=paths.folder(release),
        named=playbook.web_user or "",
        new_env="yes" if new_env else "",
    )
