"""The scripts that look at a host, and change nothing. They need no PHP, which is sought."""

from deploykit.releases import web
from deploykit.releases.first_deploy import SETTING
from deploykit.releases.git import Repository
from deploykit.releases.paths import REVISION, SitePaths
from deploykit.releases.recipe import DESCRIBE
from deploykit.releases.replies import script
from deploykit.shell import Script

_COMMON = r"""
# Lines of: who tells, the working folder, the command.
commands() {
  grep -las artisan /proc/[0-9]*/cmdline | while read -r file; do
    words=$(tr '\0\t\n' '   ' < "$file") || continue
    # More than one pid means a container, whose paths are not the host's.
    grep -qE '^NSpid:\s+[0-9]+\s+[0-9]' "${file%/*}/status" ||
      printf 'running\t%s\t%s\n' "$(readlink "${file%/*}/cwd" || echo .)" "$words"
  done
  for file in /etc/supervisord.conf /etc/supervisor/*.conf /etc/supervisor/conf.d/*.conf \
      /etc/supervisor/conf.d/*.ini /etc/supervisord.d/* /etc/systemd/system/*.service \
      "$HOME"/.config/systemd/user/*.service; do
    [ ! -f "$file" ] || awk '
      function end() {
        if (command ~ /artisan/) print "configured\t" (folder ? folder : ".") "\t" command
        command = folder = ""
      }
      { gsub(/[\t\r]/, " "); sub(/ +;.*/, ""); sub(/ +$/, ""); value = $0
        sub(/^[^=:]*[=:] */, "", value) }
      /^\[/ { end() }
      /^(command|ExecStart) *[=:]/ { command = value }
      /^(directory|WorkingDirectory) *[=:]/ { folder = value }
      END { end() }' "$file"
  done
  { crontab -l; cat /etc/crontab /etc/cron.d/*; } | grep -E '^[^#]*artisan.* schedule:run' |
    tr '\t' ' ' | while read -r line; do
      printf 'scheduled\t%s\t%s\n' "$HOME" "$line" | sed -E "s, (~|\\\$HOME)/, $HOME/,g"
    done
}

# Lines of: the site, who tells, the command.
artisans() {
  commands | while IFS=$(printf '\t') read -r who folder words; do
    words=$(printf '%s\n' "$words" | tr -d "\"'")
    artisan=$(printf '%s\n' "$words" | grep -oE '(^| )([^ ]*/)?artisan ' | head -n 1 | tr -d ' ')
    moved=$(printf '%s\n' "$words" | sed -nE 's,(^|.* )cd (/[^ ;&]*).*,\2,p')
    case $artisan in '') continue ;; /*) ;; *) artisan=${moved:-$folder}/$artisan ;; esac
    case $artisan in /*) printf '%s\t%s\t%s\n' "$(site_of "$artisan")" "$who" "$words" ;; esac
  done
}
"""

_FIND = rf"""
report() {{
  case $2:$1 in configured:*[%$]*) return ;; *:/?*) ;; *) return ;; esac # not yet expanded
  [ -e "$1/current/artisan" ] || [ -e "$1/artisan" ] || [ -e "$1/shared/.env" ] ||
    [ "$2" = configured ] || [ "$2" = given ] || return
  url= branch= commit= live=$1/current
  [ -e "$live" ] || live=$1
  for git in "$live/.git" "$1/.dep/repo"; do
    [ -z "$url" ] && [ -r "$git/config" ] || continue
    [ "$git" = "$1/.dep/repo" ] || branch=$(sed -n 's,^ref: refs/heads/,,p' "$git/HEAD")
    remote=$(git config --file "$git/config" "branch.$branch.remote")
    url=$(git config --file "$git/config" "remote.${{remote:-origin}}.url")
  done
  [ -n "$branch" ] || branch=$(tail -n 1 "$1/.dep/releases_log" |
    sed -n 's,\\/,/,g; s,.*"target": *"\([^"]*\)".*,\1,p')
  commit=$(head -n 1 "$live/{REVISION}" || git --git-dir="$live/.git" rev-parse --verify -q HEAD)
  say app "$1" "$(resolved "$1")" "$2" "$url" "$branch" "$commit"
}}

if [ -n "$given" ]; then
  report "$given" given
else
  {{ artisans | cut -f 1,2; served | sed 's,\t.*,\tserved,'; }} | sort -u |
    while IFS=$(printf '\t') read -r site who; do report "$site" "$who"; done
  for site in "$HOME" "$HOME"/* /home/*/* /var/www /var/www/* /var/www/*/* /srv/* /srv/www/* /opt/*
  do
    case $site in */current | */releases | */release) ;; *) report "$site" found ;; esac
  done
fi
"""

_DESCRIBE = rf"""
folder=$root/current
[ -e "$folder" ] || folder=$root
{DESCRIBE}
has() {{ name=$1; shift; ! "$@" > /dev/null || say has "$name"; }}
has git command -v git
has deploykit test -d "$root/.deploykit"
has shared-env test -e "$root/shared/.env"
has root-env test -e "$root/.env"
has live-env test -e "$root/current/.env"
env_file=$root/shared/.env
[ -e "$env_file" ] || env_file=$root/.env
{SETTING}
has key has_key
say env-file "$env_file"
for dir in /etc/supervisor/conf.d /etc/supervisord.d; do [ ! -d $dir ] || say supervisor $dir; done
has forge test -d "$HOME/.forge" -o -d /etc/nginx/forge-conf -o "$(id -un)" = forge
nearest=$root
while [ ! -e "$nearest" ]; do nearest=$(dirname "$nearest"); done
has writable test -w "$nearest"
say user "$(id -un)"

artisans | while IFS=$(printf '\t') read -r site who words; do
  ! ours "$site" || say command "$who" "$words"
done
describe_web

say default-php "$(command -v php)"
for php in /usr/bin/php[0-9]* /usr/local/bin/php[0-9]* /opt/remi/php*/root/usr/bin/php \
    /opt/plesk/php/*/bin/php /opt/cpanel/ea-php*/root/usr/bin/php; do
  [ ! -x "$php" ] || say php "$php"
done

[ -z "$masters" ] || say sudo "$(LC_ALL=C COLUMNS=9999 sudo -n -l)"
say services "$(PATH=$PATH:/usr/sbin:/sbin command -v service)" "$(command -v systemctl)"

[ "$folder" = "$root" ] || (
  cd "$folder" || exit
  find . -maxdepth 5 \( -path ./vendor -o -name node_modules -o -name .git \) -prune \
    -o -type l -print | while IFS= read -r link; do
    link=${{link#./}}
    if [ "./$link" -ef "$root/shared/$link" ] || [ "./$link" -ef "$root/$link" ]; then
      if [ -d "./$link" ]; then say shared "$link" folder; else say shared "$link" file; fi
    fi
  done
)
"""


def find_apps(path: str | None) -> Script:
    """Says where the apps are, or only what is at `path`."""
    return _tolerant(_FIND, given=path or "")


def describe(path: str) -> Script:
    return _tolerant(_DESCRIBE, root=path)


def find_program(name: str) -> Script:
    return _tolerant('command -v "$name" > /dev/null && say found "$name"', name=name)


def list_refs(path: str, url: str) -> Script:
    """Asks the repository as a deploy would, and fetches nothing."""
    repository = Repository(url)
    asking = """
listed=$(git ls-remote --symref -- "$url" HEAD 'refs/heads/*' 'refs/tags/*')
say refs "$listed"
"""
    return script(repository.functions(SitePaths(path)) + asking, repository.env)


def _tolerant(text: str, **values: str) -> Script:
    """Most of the places that these look in do not exist, or are not theirs to read."""
    return script(
        f"set +e\nexec 2> /dev/null\n{web.FUNCTIONS}{_COMMON}{text}\nexit 0", None, **values
    )
