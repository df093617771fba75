"""One site in a local folder, for tests of building and pruning that need no SSH or workers."""

import os
import pwd

from msgspec.structs import replace

from deploykit.agent.client import Agent
from deploykit.events import Notice
from deploykit.fleet.hosts import Fleet, Host
from deploykit.layouts.build import build, resolve
from deploykit.layouts.prune import Pruning
from deploykit.local import LocalTransport
from deploykit.playbook import HostSpec, Playbook
from deploykit.releases import scripts
from tests.lab.repository import Repository
from tests.lab.support import APP, write


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


class Site:
    """A context manager. Its path and its repository's hold spaces, quotes and shell syntax."""

    def __init__(self, folder, php):
        self.path = folder / 'it\'s a "site" $(false) [*]'
        self.shared, self.current = self.path / "shared", self.path / "current"
        self.repository = Repository(folder / "the `repo's` $HOME", {})
        self.commit, self.git = self.repository.commit, self.repository.git
        self.events, self._php = [], php
        self._playbook = Playbook(
            file=folder / "playbook.toml",
            repository=str(self.repository.dir),
            hosts=(HostSpec(host="here", path=str(self.path)),),
            build=(),
            # Or it would take the PHP-FPM of another test's host for this site's.
            web_user=pwd.getpwuid(os.getuid()).pw_name,
        )

    def __enter__(self):
        transport = LocalTransport()
        agent = Agent.start(transport, host="here", php=str(self._php), login=False, lease=180)
        self.host = Host(self._playbook.hosts[0], transport, agent, self.events.append)
        return self

    def __exit__(self, *_):
        self.host.agent.__exit__()

    def fleet(self, **keys):
        fleet = Fleet(replace(self._playbook, **keys), self.events.append)
        fleet.hosts = [self.host]
        return fleet

    @property
    def notices(self):
        return "\n".join(event.text for event in self.events if isinstance(event, Notice))

    def releases(self):
        return names_in(self.path / "releases")

    def configure(self):
        write(self.shared / ".env", (APP / "env.example").read_text())

    def resolve(self, ref, **keys):
        self.host.look()
        return resolve(self.fleet(**keys), ref)

    def build(self, ref="main", scratch=False, **keys):
        fleet = self.fleet(**keys)
        self.host.look()
        release = resolve(fleet, ref, scratch=scratch)
        build(fleet, release)
        return release

    def folder(self, release):
        return self.path / self.host.paths.folder(release)

    def run(self, script):
        ran = self.host.run(script)
        assert ran.status == 0, ran.output
        return ran.output

    def switch(self, release):
        self.run(scripts.switch(self.host.paths, release))
        return release

    def deploy(self, ref="main", **keys):
        return self.switch(self.build(ref, **keys))

    def prune(self, keep):
        return Pruning(self.fleet(keep=keep)).run()
