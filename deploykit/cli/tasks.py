"""The commands, as one Invoke collection. A project's tasks.py needs one line:

    from deploykit.cli.tasks import *

`namespace` is left out of `__all__`: where Invoke finds one, it ignores the module's other tasks.
"""

from invoke import Collection

from deploykit.cli.command import Command
from deploykit.cli.commands.auditing import *  # noqa: F403
from deploykit.cli.commands.deploying import *  # noqa: F403
from deploykit.cli.commands.diagnosing import *  # noqa: F403
from deploykit.cli.commands.everyday import *  # noqa: F403
from deploykit.cli.commands.fixing import *  # noqa: F403
from deploykit.cli.commands.guarding import *  # noqa: F403
from deploykit.cli.commands.operating import *  # noqa: F403
from deploykit.cli.commands.retrying import *  # noqa: F403
from deploykit.cli.commands.starting import *  # noqa: F403

_commands = {name: it for name, it in globals().items() if isinstance(it, Command)}
__all__ = list(_commands)
namespace = Collection(*_commands.values())
