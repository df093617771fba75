"""Debian's nginx and PHP-FPM in front of a host's `current`."""

from tests.lab.host import hand_over
from tests.lab.support import DEPLOY_PATH

RELOAD_FPM = "kill -USR2 $(cat /run/shop/fpm.pid)"  # allowed when the web user is `deploy`

_NGINX = """daemon off;
user {user};
pid /run/shop/nginx.pid;
error_log stderr;
events {{}}
http {{
  access_log off;
  server {{
    listen 127.0.0.1:{port};
    root {path}/current/public;
    location / {{ try_files $uri /index.php?$query_string; }}
    location = /index.php {{
      include /etc/nginx/fastcgi_params;
      fastcgi_param SCRIPT_FILENAME {script_root}$fastcgi_script_name;
      fastcgi_pass 127.0.0.1:{fpm_port};
    }}
  }}
}}
"""
_FPM = """[global]
pid = /run/shop/fpm.pid
error_log = /run/shop/fpm.log
process_control_timeout = 10
[shop]
user = {user}
listen = 127.0.0.1:{port}
pm = static
pm.max_children = 2
"""


def install_web(host, root, user, realpath):
    """Returns the site's URL. Without `realpath`, FPM keeps the old release until reloaded."""
    port, fpm_port = host.listen(), host.listen()
    script_root = "$realpath_root" if realpath else "$document_root"
    host.install(
        "etc/nginx/nginx.conf",
        _NGINX.format(
            user=user, port=port, fpm_port=fpm_port, path=DEPLOY_PATH, script_root=script_root
        ),
    )
    host.install("run/shop/fpm.conf", _FPM.format(user=user, port=fpm_port))
    hand_over(host.dir / "upper/run/shop")
    fpm = next((root / "usr/sbin").glob("php-fpm?*")).name
    as_user = "setpriv --reuid=deploy --regid=deploy --init-groups " if user == "deploy" else ""
    host.services += ["nginx", f"{as_user}/usr/sbin/{fpm} -F -y /run/shop/fpm.conf"]
    return f"http://127.0.0.1:{port}"
