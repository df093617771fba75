"""Which commands build a release."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from shlex import join

from deploykit.errors import Refused
from deploykit.releases.replies import said


@dataclass(frozen=True)
class Command:
    label: str
    text: str


# Needs $folder.
DESCRIBE = r"""
set --
for file in composer.json package-lock.json npm-shrinkwrap.json pnpm-lock.yaml yarn.lock \
  .yarnrc.yml bun.lock bun.lockb vendor/autoload.php; do
  [ ! -f "$folder/$file" ] || set -- "$@" "$file"
done
say files "$@"
set --
for tool in composer npm pnpm yarn bun; do
  ! command -v "$tool" > /dev/null || set -- "$@" "$tool"
done
say tools "$@"
[ ! -f "$folder/package.json" ] || say package "$(cat "$folder/package.json")"
"""

# These depend on the host's paths and settings, so CI cannot do them.
_OPTIMIZE_ALL = "php artisan optimize"
_LINK_STORAGE = "php artisan storage:link"
_ON_THE_HOST = (_LINK_STORAGE, _OPTIMIZE_ALL)
COMPOSER_INSTALL = "composer install --no-dev --optimize-autoloader --no-interaction --no-progress"

# Vite is a dev dependency, and most of these leave those out under NODE_ENV=production.
_INSTALL_BY_LOCK_FILE = {
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile --prod=false",
    "bun.lock": "bun install --frozen-lockfile",
    "bun.lockb": "bun install --frozen-lockfile",
    "yarn.lock": "yarn install --frozen-lockfile --production=false",
    "package-lock.json": "npm ci --include=dev --no-audit --no-fund",
    "npm-shrinkwrap.json": "npm ci --include=dev --no-audit --no-fund",
}
_INSTALL_UNLOCKED = {
    "npm": "npm install --include=dev --no-audit --no-fund",
    "pnpm": "pnpm install --prod=false",
    "yarn": "NODE_ENV=development yarn install",
    "bun": "bun install",
}

# `optimize` ignores the exit status of its parts, and Laravel 13 even prints DONE for a failed
# one. This runs the app's own `artisan optimize` with each status checked. Older versions have no
# --except, so that is done here too. A `storage:link` just before it shares its boot.
_OPTIMIZE = r"""
use Illuminate\Foundation\Console\OptimizeCommand;
use Symfony\Component\Console\Output\{BufferedOutput, ConsoleOutput, OutputInterface};

require getcwd() . '/vendor/autoload.php';

function deploykit_link_storage($artisan)
{
    static $tries = 0;
    if (defined('LINK_STORAGE') && $tries++ === 0) {
        $artisan->call('storage:link', [], new ConsoleOutput) && exit(1);
    }
}

Illuminate\Console\Application::starting(function ($artisan) {
    $checked = function ($command) {
        return get_class($command) !== OptimizeCommand::class ? $command :
            new class extends OptimizeCommand {
                public function handle()
                {
                    deploykit_link_storage($this->getApplication());
                    return parent::handle();
                }

                protected function runCommand($command, array $arguments, OutputInterface $output)
                {
                    if ($command === 'config:cache' && defined('EXCEPT_CONFIG')) {
                        $this->line('skipped: the config stays uncached');
                        return 0;
                    }
                    $views = realpath((string) config('view.compiled'));
                    if ($command === 'view:cache' && strpos("$views", base_path() . '/') !== 0) {
                        $this->line("skipped: the live release also uses $views");
                        return 0;
                    }
                    $status = parent::runCommand($command, $arguments, $said = new BufferedOutput);
                    if ($status) {
                        echo "\n", $said->fetch(), "$command failed with exit status $status.\n";
                        exit(1);
                    }
                    return 0;
                }
            };
    };
    $artisan->getLaravel()->extend(OptimizeCommand::class, $checked);
    $artisan->getLaravel()->extend('command.optimize', $checked);
    // For an app that has its own `optimize`.
    $artisan->getLaravel()->terminating(fn () => deploykit_link_storage($artisan));
});

$_SERVER['argv'] = $argv = ['artisan', 'optimize'];
$_SERVER['argc'] = $argc = 2;
require getcwd() . '/artisan';
"""


def build_commands(
    custom: Sequence[str] | None,
    described: str,
    *,
    prebuilt: bool = False,
    cache_config: bool = True,
) -> list[Command]:
    """The playbook's own commands, or else the default ones for what DESCRIBE found."""
    texts = (_finish if prebuilt else _default)(described) if custom is None else custom
    commands: list[Command] = []
    for text in texts:
        if text.split() != _OPTIMIZE_ALL.split():
            commands.append(Command(text, text))
            continue
        label, program = _OPTIMIZE_ALL, _OPTIMIZE
        if custom is None and not cache_config:
            label, program = f"{label} --except=config", f"const EXCEPT_CONFIG = true;{program}"
        if commands and commands[-1].text.split() == _LINK_STORAGE.split():
            commands.pop()
            label, program = f"{_LINK_STORAGE} && {label}", f"const LINK_STORAGE = true;{program}"
        commands.append(Command(label, join(["php", "-r", program])))
    return commands


def _finish(described: str) -> list[str]:
    if "vendor/autoload.php" not in next(said(described, "files"), []):
        raise Refused(
            "The artifact has no vendor/autoload.php.",
            fix="Run `composer install` before packing it, or add that to your own `build`.",
        )
    return list(_ON_THE_HOST)


def _default(described: str) -> list[str]:
    files, tools = (next(said(described, kind), []) for kind in ("files", "tools"))
    texts = [COMPOSER_INSTALL] if "composer.json" in files else []
    for (package,) in said(described, "package"):
        texts += asset_commands(package, files)
    for tool in (text.removeprefix("NODE_ENV=development ").split()[0] for text in texts):
        if tool not in tools:
            raise Refused(
                f"The build needs {tool}, which is not on the login PATH.",
                fix=f"Install {tool}, add it to PATH in ~/.profile, or set your own `build`.",
            )
    return [*texts, *_ON_THE_HOST]


def asset_commands(package_json: str, files: Collection[str]) -> list[str]:
    try:
        package = json.loads(package_json.encode())  # as bytes, it may start with a BOM
    except (ValueError, RecursionError) as error:
        raise Refused(
            f"package.json is not valid JSON: {error}.", fix="Correct it and push again."
        ) from None
    match package:
        case {"scripts": {"build": str()}}:
            declared, _, version = str(package.get("packageManager")).partition("@")
        case _:
            return []
    locked = [text for file, text in _INSTALL_BY_LOCK_FILE.items() if file in files]
    if declared in _INSTALL_UNLOCKED:
        tool = declared
    else:
        tool, version = locked[0].split()[0] if locked else "npm", "1."
    install = next((text for text in locked if text.split()[0] == tool), _INSTALL_UNLOCKED[tool])
    if tool == "yarn" and "yarn.lock" in files and (".yarnrc.yml" in files or version[:2] != "1."):
        install = "yarn install --immutable"  # Yarn 2 and later reject the flags of Yarn 1
    return [install, f"{tool} run build"]
