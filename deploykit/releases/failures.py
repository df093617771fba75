"""From a failed script to an error that says what to do."""

import re

from deploykit.errors import Refused
from deploykit.releases.replies import last_lines, said
from deploykit.shell import Ran

# What tools print, what it means, and the fix. The first match wins.
_SIGNS = (
    (
        r"No space left on device|Disk quota exceeded|ENOSPC|Out of diskspace",
        "the disk is full",
        "Free some space on the host; a lower `keep` in the playbook leaves more next time.",
    ),
    (
        r"Host key verification failed",
        "the host does not trust the git server's key",
        "Check the server's key and add it to ~/.ssh/known_hosts on the host.",
    ),
    (
        r"Permission denied \(|Authentication failed for '|could not read (Username|Password)"
        r"|returned error: 40[13]|URL required authentication",
        "a repository refused access",
        "Give the host a deploy key, or set `forward_agent = true` and load your key with ssh-add."
        " Over HTTPS, check the token in `repository`, or in shared/auth.json for Composer.",
    ),
    (
        r"couldn't find remote ref",
        "the repository has no such ref",
        "Push it, or give a branch, tag or commit as --ref or as `ref` in the playbook.",
    ),
    (
        r"Permission denied|Read-only file system|Operation not permitted|EACCES",
        "permission was denied",
        "Let the SSH user write to the path in the output, or correct `path` in the playbook.",
    ),
    (
        r"(?m)(: |command )not found$",
        "a program is missing",
        "Install it, or put it on the SSH user's login PATH (~/.profile).",
    ),
)


def explain(ran: Ran, *, host: str, doing: str, fix: str, state: str) -> Refused:
    """`fix` is for a failure that shows no known sign."""
    output = last_lines(ran.output)
    for cause, its_fix in said(ran.output, "refuse"):
        return Refused(f"On {host}: {cause}", fix=its_fix, state=state, output=output)
    cause = f"{doing} failed on {host} with exit status {ran.status}"
    for sign, meaning, its_fix in _SIGNS:
        if re.search(sign, output):
            return Refused(f"{cause}: {meaning}.", fix=its_fix, state=state, output=output)
    return Refused(f"{cause}.", fix=fix, state=state, output=output)
