"""Gives the lab's app the dependencies and the asset build of a new Laravel app.

Composer's packages are the lab's own PHP libraries, one zip for each Debian package. npm's come
from the registry, once, by way of this machine's npm.
"""

import hashlib
import json
import shutil
import subprocess
import zipfile
from pathlib import PurePosixPath

from tests.lab.root import CACHE, in_root
from tests.lab.support import APP, write

_LIBRARIES = PurePosixPath("/usr/share/php")
_OF_COMPOSER_ITSELF = ("Composer", "JsonSchema", "MabeEnum", "React", "Seld", "data")
_PACKAGE = {
    "name": "shop",
    "type": "module",
    "scripts": {"build": "vite build"},
    "devDependencies": {
        "@tailwindcss/vite": "^4",
        "axios": "^1",
        "concurrently": "^9",
        "laravel-vite-plugin": "^3",
        "tailwindcss": "^4",
        "vite": "^8",
    },
}
_ASSETS = {
    "vite.config.js": """import tailwindcss from '@tailwindcss/vite';
import laravel from 'laravel-vite-plugin';
export default {plugins: [laravel(['resources/app.css', 'resources/app.js']), tailwindcss()]};
""",
    "resources/app.css": """@import 'tailwindcss';
@source '../vendor/debian/php-illuminate-pagination/**/*.blade.php';
""",
    "resources/app.js": "import axios from 'axios';\nwindow.axios = axios;\n",
    "resources/views/page.blade.php": """@vite(['resources/app.css', 'resources/app.js'])
<p class="mx-auto text-lg">Shop</p>
""",
    ".gitignore": "/node_modules\n/public/build\n/vendor\n",
}


def add_dependencies(fleet):
    """Commits them with their lock files, and fills each host's npm cache."""
    php, node = _once("composer", fleet.root.name, _zip), _once("npm", _PACKAGE, _download)
    for folder in (php / "zips", node / "cache"):
        shutil.copytree(folder, fleet.dir / folder.name)
    for host in fleet.hosts:
        fleet.run(host, "cp", "-R", fleet.dir / "cache", "/home/deploy/.npm")

    composer = json.loads((APP / "composer.json").read_text())
    packages = list(map(_package, sorted(fleet.dir.glob("zips/*"))))
    composer["repositories"].insert(0, {"type": "package", "package": packages})
    composer["require"] = {it["name"]: "*" for it in packages}
    composer["scripts"] = {"post-autoload-dump": "@php artisan package:discover"}
    write(fleet.repo / "composer.json", json.dumps(composer, indent=4))
    lock = ("composer", "update", "--no-install", "--no-scripts", "--no-audit", "-n", "-q")
    home = f"COMPOSER_HOME={fleet.dir}/composer"
    subprocess.run(in_root(fleet.root, "env", home, *lock), cwd=fleet.repo, check=True)
    locked = {it.name: it.read_text() for it in node.glob("package*.json")}
    fleet.commit(_ASSETS | locked, delete=["vendor"])


def _package(file):
    about = {"name": f"debian/{file.stem}", "version": "1.0.0", "autoload": {"classmap": ["src"]}}
    return about | {"dist": {"type": "zip", "url": str(file)}}


def _once(name, recipe, make):
    folder = CACHE / f"bench-{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        make(partial, recipe)
        partial.rename(folder)
    return folder


def _zip(folder, root_name):
    root = CACHE / root_name
    (folder / "zips").mkdir()
    for listing in root.glob("var/lib/dpkg/info/php-*.list"):
        paths = map(PurePosixPath, listing.read_text().splitlines())
        files = {
            path.relative_to(_LIBRARIES): file
            for path in paths
            if path.is_relative_to(_LIBRARIES) and (file := root / path.relative_to("/")).is_file()
        }
        files = {
            path: file for path, file in files.items() if path.parts[0] not in _OF_COMPOSER_ITSELF
        }
        if not files:
            continue
        with zipfile.ZipFile(folder / f"zips/{listing.stem}.zip", "w", zipfile.ZIP_DEFLATED) as it:
            for path, file in files.items():
                # Laravel looks for its base config beside src/.
                is_config = path.is_relative_to("Illuminate/config")
                place = path.relative_to("Illuminate") if is_config else f"src/{path}"
                it.write(file, f"{listing.stem}/{place}")


def _download(folder, package):
    assert shutil.which("npm"), "This benchmark needs npm, to download Vite and Tailwind."
    write(folder / "package.json", json.dumps(package, indent=4))
    # With its addresses in the lock file, `npm ci` needs nothing but the cache.
    install = ["npm", "install", "--cache=cache", "--omit-lockfile-registry-resolved=false"]
    subprocess.run(install, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    shutil.rmtree(folder / "node_modules")
