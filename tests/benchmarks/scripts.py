"""The usual safe ways to move workers to a staged release, as careful shell scripts.

Both get their connections opened beforehand, act on the hosts in parallel, and wait on the host.
"""

import contextlib
import shlex
import subprocess

from tests.lab.support import DEPLOY_PATH, wait_for

_PRELUDE = r"""
set -euo pipefail
on() { ssh -n -F "$config" -o ControlPath="$sockets/%n.control" "$@"; }
artisan() { on "${hosts[0]}" "php $shop/current/artisan $*"; }
everywhere() {
  local host pid pids=()
  for host in "${hosts[@]}"; do on "$host" "$1" & pids+=($!); done
  for pid in "${pids[@]}"; do wait "$pid"; done
}
count='local n, keys = 0, redis.call("keys", "*queues:*:reserved")
for _, key in ipairs(keys) do n = n + redis.call("zcard", key) end
return n'
drain() {
  on "${hosts[0]}" "until [ \$(valkey-cli -p $port eval '$count' 0) = 0 ]; do sleep 0.1; done"
}
switch="ln -sfn releases/$release $shop/next && mv -T $shop/next $shop/current"
"""

SUPERVISORCTL = """
everywhere "supervisorctl stop all"
everywhere "$switch && supervisorctl start all"
"""

PLAIN = """
artisan queue:pause --all
drain
everywhere "$switch"
artisan queue:restart
artisan queue:resume --all
"""


@contextlib.contextmanager
def connected(fleet):
    with contextlib.ExitStack() as stack:
        for host in fleet.hosts:
            control = fleet.dir / f"{host}.control"
            master = subprocess.Popen(["ssh", "-MN", "-F", fleet.ssh_config, "-S", control, host])
            stack.callback(master.wait)
            stack.callback(master.terminate)
            wait_for(control.exists, what=f"a connection to {host}")
        yield


def staged(fleet, steps):
    """Puts the next release on the hosts, and gives a function that runs the script."""
    release = str(max(map(int, fleet.releases(fleet.hosts[0]))) + 1)
    fleet.stage(release)
    values = {
        "config": fleet.ssh_config,
        "sockets": fleet.dir,
        "shop": DEPLOY_PATH,
        "port": fleet.redis_port,
        "release": release,
    }
    head = "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in values.items())
    script = f"{head}hosts=({shlex.join(fleet.hosts)})\n{_PRELUDE}{steps}"
    return lambda: subprocess.run(
        ["bash", "-c", script], stdout=subprocess.DEVNULL, check=True, timeout=180
    )
