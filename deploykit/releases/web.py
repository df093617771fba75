"""Whether PHP-FPM serves a site, and whether it would notice a switch."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from deploykit.releases.replies import said, script
from deploykit.shell import Script

# Shell functions. Most of the files that they try do not exist, so they need `set +e`.
FUNCTIONS = r"""
# The folder that a path to artisan, to public/ or into a release belongs to.
site_of() {
  printf '%s\n' "$1" |
    sed -E 's,/(\./)+,/,g; s,/(artisan|public)?/*$,,; s,/(current|releases/[^/]+)$,,'
}
ours() { [ "$1" = "$root" ] || [ "$(resolved "$1")" = "$(resolved "$root")" ]; }

# Lines of: the site, the web server's file that serves it.
served() {
  for file in /etc/nginx/nginx.conf /etc/nginx/sites-enabled/* /etc/nginx/conf.d/*.conf \
      /etc/apache2/sites-enabled/* /etc/httpd/conf.d/*.conf /etc/caddy/Caddyfile; do
    [ -f "$file" ] || continue
    sed -nE 's,^[^#]*\b(root|DocumentRoot)\s+(\*\s+)?"?(/[^ ;"]*/public)\b.*,\3,p' "$file" |
      while read -r public; do printf '%s\t%s\n' "$(site_of "$public")" "$file"; done
  done
}

# A file without its comments, and what it includes, $2 levels deep. Other sites are left out.
with_includes() (
  text=$(sed 's/#.*//' "$1")
  printf '%s\n' "$text"
  case $text in *include*) ;; *) exit ;; esac
  [ "$2" != 0 ] && cd /etc/nginx || exit
  for file in $(printf '%s\n' "$text" | grep -oE '\binclude\s+[^;]+' |
      sed -E "s/[\"']//g"'; s/^include\s+//; /(sites-enabled|conf\.d)\/\*|mime\.types/d'); do
    [ ! -f "$file" ] || with_includes "$file" $(($2 - 1))
  done
)

describe_web() {
  [ -r /proc/1/status ] || say blind yes
  masters=$(grep -las '^php-fpm: master' /proc/[0-9]*/cmdline)
  served | while IFS=$(printf '\t') read -r site file; do
    ours "$site" || continue
    text=$(with_includes "$file" 2)
    case $text in *fastcgi_pass* | *php_fastcgi* | *DocumentRoot*) ;; *) continue ;; esac # a proxy
    say served \
      "$(printf %s "$text" | grep -cE 'SCRIPT_FILENAME.*realpath_root|resolve_root_symlink')" \
      "$(printf '%s\n' "$text" | sed -nE 's,.*php([0-9]+\.[0-9]+)-fpm.*,\1,p' | head -n 1)"
  done
  for file in $masters; do
    title=$(tr -d '\0' < "$file") config=
    case $title in *\(*\)*) config=${title##*\(}; config=${config%\)*} ;; esac
    say fpm "$config" "$(stat -c %U "${file%/*}")" \
      "$(sed -nE 's,^pid *= *(/[^ ;]*).*,\1,p' "$config" | head -n 1)"
    read -r program < "${file%/*}/comm"
    ini=/etc/php/${program#php-fpm}/fpm
    say validates "$config" "$(cat /etc/php.ini /etc/php.d/*.ini "$ini/php.ini" \
      "$ini"/conf.d/*.ini "$config" "$ini"/pool.d/*.conf /etc/php-fpm.d/*.conf |
      sed -nE 's,^[^;]*opcache\.validate_timestamps\]?\s*=\s*"?(\w*).*,=\1,p' | tail -n 1)"
  done
}
"""
FPM_CHILD = "^php-fpm: pool "
_OFF = re.compile("=(0|off|false|no|)", re.IGNORECASE)


class Master(NamedTuple):
    config: str
    owner: str
    pid_file: str


@dataclass(frozen=True)
class Web:
    """What `describe_web` has said."""

    output: str

    @property
    def on_fpm(self) -> bool:
        return any(said(self.output, "served")) and (self.blind or any(said(self.output, "fpm")))

    @property
    def blind(self) -> bool:
        """Whether `hidepid` hides other users' processes."""
        return any(said(self.output, "blind"))

    @property
    def resolves(self) -> bool:
        """PHP-FPM caches code by path, which changes only if the web server resolves `current`."""
        return all(count != "0" for count, _ in said(self.output, "served"))

    @property
    def version(self) -> str:
        return next((version for _, version in said(self.output, "served") if version), "")

    def masters(self, version: str = "") -> list[Master]:
        """Those that may serve the site. `version` counts if the web server names none."""
        found = [Master(*it) for it in said(self.output, "fpm")]
        return [it for it in found if f"/{self.version or version}/" in it.config] or found

    def keeps_old_code(self, *, same_path: bool) -> bool:
        """Files that change under one path are noticed, unless OPcache is told not to look."""
        if not same_path:
            return self.on_fpm and not self.resolves
        trusting = {
            config for config, value in said(self.output, "validates") if _OFF.fullmatch(value)
        }
        return self.on_fpm and any(it.config in trusting for it in self.masters())


def describe(root: str) -> Script:
    fpm = "grep -qas '^php-fpm: master' /proc/[0-9]*/cmdline"
    text = f"if [ ! -r /proc/1/status ] || {fpm}; then describe_web; fi"
    return script(f"set +e\nexec 2> /dev/null\n{FUNCTIONS}{text}\nexit 0", root=root)
