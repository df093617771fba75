"""An app and a playbook for the everyday commands."""

import json
import subprocess
import sys

from tests.lab.deployer import DEPLOYKIT
from tests.lab.support import APP

SECRET = "s3cr3t-Zq8xLw2Tn9"
AWKWARD = [
    "two  words",
    "it's",
    '"double"',
    "$HOME ${HOME} $(id) `id`",
    "# not a comment",
    "back\\slash\\",
    "two\nlines",
    "ünï * ; |",
]
# Jobs write the setting down in place of the release's name. A `grey` app fails its jobs,
# and a `black` one does not boot.
_STAMPS = (APP / "app/Stamps.php").read_text()
FILES = {
    "app/Stamps.php": _STAMPS.replace("basename(base_path())", "config('shop.colour')"),
    "app/Jobs/Stamp.php": (APP / "app/Jobs/Stamp.php")
    .read_text()
    .replace("Stamps::work", "throw_if(config('shop.colour') === 'grey'); Stamps::work"),
    "config/shop.php": """<?php
        if (env('COLOUR') === 'black') throw new Exception('Bad token '.env('API_TOKEN'));
        return ['colour' => env('COLOUR')];""",
}
_READ = """
require 'Dotenv/autoload.php';
while ($line = fgets(STDIN)) {
    file_put_contents($file = tempnam('/tmp', 'env'), hex2bin(trim($line)));
    try {
        $read = (object) Dotenv\\Dotenv::createArrayBacked('/tmp', basename($file))->load();
    } catch (Dotenv\\Exception\\InvalidFileException $e) {
        $read = null;
    }
    unlink($file);
    echo json_encode($read), "\\n";
}
"""


class Phpdotenv:
    """The app's own parser. Called with a file's bytes it gives the values, or None if it fails."""

    def __init__(self, php):
        pipe = subprocess.PIPE
        self._process = subprocess.Popen([php, "-r", _READ], stdin=pipe, stdout=pipe, text=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def __call__(self, data):
        print(data.hex(), file=self._process.stdin, flush=True)
        read = json.loads(self._process.stdout.readline())
        return read and {name: value for name, value in read.items() if value is not None}


class Shop:
    def __init__(self, fleet, **keys):
        self.fleet, self.playbook = fleet, fleet.playbook(**{"queue": {"watch": 0}} | keys)

    def argv(self, command, *words):
        return [DEPLOYKIT, command, "--playbook", self.playbook, *words]

    def start(self, *words, env=None):
        return self.fleet.launch(*self.argv(*words), env=env)

    def __call__(self, *words, env=None):
        return self.start(*words, env=env).wait()

    def invoke(self, *words):
        (self.fleet.dir / "tasks.py").write_text("from deploykit.cli.tasks import *")
        return self.fleet.launch(sys.executable, "-m", "invoke", *self.argv(*words)[1:]).wait()

    def pipe(self, data, *words):
        return subprocess.run(self.argv(*words), input=data, capture_output=True, timeout=120)
