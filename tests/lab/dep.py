"""Running a copy of Deployer, which is no part of this project, with the lab's PHP."""

from tests.lab.root import in_root

_QUIET = {"DO_NOT_TRACK": "true", "DO_NOT_SHOW_BANNER": "true", "PATH": "/usr/bin:/bin"}
_NO_UPDATE_CHECK = "-ddisable_functions=curl_init"  # no setting turns that off


def dep(fleet, program, recipe, *words):
    php = in_root(fleet.root, "/usr/bin/php", _NO_UPDATE_CHECK, program, "-n", "-f", recipe, *words)
    return fleet.launch(*php, env=_QUIET).wait()
