"""Packages are copied from the live release only where that gives what a clean install would."""

import base64
import hashlib
import json
import os
import shutil
import tarfile
from dataclasses import replace

import pytest

from deploykit.errors import Refused
from deploykit.layouts.build import build
from tests.lab.support import write

COMPOSER, NPM = "composer install --no-dev -o -n", "npm ci --no-audit && npm run build"
_TOOL = {
    "tool": "#!/bin/sh\nmkdir node_modules/.cache && cat app/Page.php > public/built\n",
}
_LIBRARY = {
    "Library.php": """<?php class Library implements Composer\\Plugin\\PluginInterface {
        function activate($a, $b) {} function deactivate($a, $b) {} function uninstall($a, $b) {}
    }""",
    "lint": "#!/bin/sh\n",
}


class Shop:
    """An app with a Composer package, a linked one and an npm package, all from this disk."""

    def __init__(self, site, folder):
        self.site, self.folder = site, folder
        self.env = {
            "COMPOSER_HOME": str(folder / "composer"),
            "npm_config_cache": str(folder / "npm"),
            "npm_config_offline": "true",
            "npm_config_update_notifier": "false",
        }
        site.commit(
            {
                "app/Page.php": "<?php namespace App; class Page {}",
                "own/composer.json": '{"name": "acme/own", "version": "1.0.0"}',
                "finish": "ls vendor/acme > discovered",
            },
            delete=["vendor"],
        )

    def with_composer(self, kind="library", link=True, **scripts):
        library = {"name": "acme/library", "version": "1.0.0", "type": kind, "bin": ["lint"]}
        library["dist"] = {"type": "tar", "url": str(self._pack("library", _LIBRARY))}
        library |= {"extra": {"class": "Library"}, "require": {"composer-plugin-api": "^2"}}
        own = {"name": "acme/own", "version": "1.0.0", "dist": {"type": "path", "url": "own"}}
        own["transport-options"] = {"symlink": link, "relative": True}
        manifest = {
            "autoload": {"psr-4": {"App\\": "app/"}},
            "config": {"allow-plugins": True},
            "scripts": {"post-autoload-dump": "sh finish"} | scripts,
        }
        packages = [library | {"autoload": {"classmap": ["."]}}, own]
        lock = {"content-hash": "0" * 32, "packages": packages, "packages-dev": []}
        self.site.commit({"composer.json": json.dumps(manifest), "composer.lock": json.dumps(lock)})

    def with_npm(self, setup="", optional=None, **scripts):
        """`optional` describes a package that cannot be downloaded."""
        package = {"name": "tool", "version": "1.0.0", "bin": "tool"}
        package |= {"scripts": {"install": setup}} if setup else {}
        file = self._pack("tool", _TOOL | {"package.json": json.dumps(package)})
        self.site.build(build=(f"npm cache add {file}",), env=self.env)
        digest = base64.b64encode(hashlib.sha512(file.read_bytes()).digest()).decode()
        address = "http://localhost:1/tool/-/tool-1.0.0.tgz"  # never asked: the cache has it
        tool = {"version": "1.0.0", "resolved": address, "integrity": f"sha512-{digest}"}
        tool |= {"bin": {"tool": "tool"}, "hasInstallScript": bool(setup)}
        manifest = {"name": "shop", "dependencies": {"tool": "1.0.0"}}
        lock = {"lockfileVersion": 3, "packages": {"": manifest, "node_modules/tool": tool}}
        if optional is not None:
            manifest["optionalDependencies"] = {"extra": "1.0.0"}
            extra = {"version": "1.0.0", "resolved": address.replace("tool", "extra")}
            lock["packages"]["node_modules/extra"] = extra | {"optional": True} | optional
        manifest = manifest | {"scripts": {"build": "tool"} | scripts}
        settings = "dangerously-allow-all-scripts=true\nregistry=http://localhost:1/\n"
        files = {"package.json": json.dumps(manifest), "package-lock.json": json.dumps(lock)}
        self.site.commit(files | {".npmrc": settings})

    def _pack(self, name, files):
        for path, text in files.items():
            write(self.folder / name / path, text)
        with tarfile.open(packed := self.folder / f"{name}.tar.gz", "w:gz") as archive:
            archive.add(self.folder / name, "package")
        return packed

    def deploy(self, *commands, clean_install=False, **env):
        """Gives the folders that were copied."""
        site, keys = self.site, {"build": commands, "env": self.env | env}
        site.events.clear()
        release = replace(site.resolve("main"), clean_install=clean_install)
        build(site.fleet(**keys), release)
        site.switch(release)
        lines = [it for it in site.events if isinstance(it, str)]
        return {line.partition("/")[0] for line in lines if "starts as a copy" in line}


@pytest.fixture
def shop(site, tmp_path):
    return Shop(site, tmp_path)


def contents(release):
    def content(path):
        return path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()

    paths = (it for it in release.rglob("*") if not it.name.startswith(".deploykit"))
    return {str(it.relative_to(release)): (it.lstat().st_mode, content(it)) for it in paths}


def inodes(release):
    return {path.lstat().st_ino for path in release.rglob("*")}


def test_a_release_from_copied_packages_equals_a_clean_build(shop, site):
    shop.with_composer()
    shop.with_npm(optional={"os": ["darwin"]})
    assert shop.deploy(COMPOSER, NPM) == set()
    first = site.current.resolve()
    untouched = contents(first)
    site.commit({"app/Page.php": "<?php namespace App; class Page {} // 2"})
    site.commit({"app/Added.php": "<?php namespace App; class Added {}"})

    assert shop.deploy(COMPOSER, NPM) == {"vendor", "node_modules"}
    assert shop.deploy(COMPOSER, NPM) == {"vendor", "node_modules"}  # a copy of a copy
    copied = site.current.resolve()
    assert shop.deploy(COMPOSER, NPM, clean_install=True) == set()

    assert contents(copied) == contents(site.current.resolve())
    assert "Added" in (copied / "vendor/composer/autoload_classmap.php").read_text()
    assert (copied / "public/built").read_text().endswith("// 2")
    assert contents(first) == untouched
    assert not inodes(first) & inodes(copied)


def test_vendor_is_installed_anew_after_an_edit_or_with_other_inputs(shop, site, tmp_path):
    shop.with_composer()
    shop.deploy(COMPOSER)
    library = site.current / "vendor/acme/library/Library.php"
    before = library.stat()
    library.write_text(library.read_text().replace("Library", "Lybrari"))
    os.utime(library, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert not shop.deploy(COMPOSER)
    assert library.read_text() == _LIBRARY["Library.php"]
    with pytest.raises(Refused):
        shop.deploy(COMPOSER, "rm vendor/acme/library/lint; exit 1")
    assert shop.deploy(COMPOSER) and library.with_name("lint").exists()

    write(cp := tmp_path / "full/cp", "#!/bin/sh\nmkdir -p vendor/acme/library; exit 1\n")
    cp.chmod(0o755)
    assert not shop.deploy(COMPOSER, PATH=f"{cp.parent}:/usr/bin") and library.exists()

    write(php := tmp_path / "new/php", '#!/bin/sh\n[ "$1" != -v ] || echo 9\n/usr/bin/php "$@"\n')
    php.chmod(0o755)
    assert shop.deploy(COMPOSER) and not shop.deploy(COMPOSER, PATH=f"{php.parent}:/usr/bin")
    shop.deploy(COMPOSER)
    assert not shop.deploy("composer install -n")
    lock = json.loads((site.current / "composer.lock").read_text())
    site.commit({"composer.lock": json.dumps(lock | {"packages": lock["packages"][1:]})})
    assert not shop.deploy("composer install -n") and not library.exists()


def test_packages_that_depend_on_the_app_are_never_copied(shop, site):
    patch = "echo patched >> vendor/acme/library/lint"
    for unusual in (
        {"kind": "composer-plugin"},
        {"link": False},
        {"post-package-install": "true"},
        {"post-install-cmd": patch},
    ):
        shop.with_composer(**unusual)
        assert not shop.deploy(COMPOSER) and not shop.deploy(COMPOSER), unusual
    assert (site.current / "vendor/acme/library/lint").read_text().count("patched") == 1

    for unusual in ({"postinstall": "true"}, {"setup": "true"}, {"optional": {"os": ["linux"]}}):
        shop.with_npm(**unusual)
        assert not shop.deploy(NPM) and not shop.deploy(NPM), unusual


def test_node_modules_is_installed_anew_with_other_settings_or_if_it_is_gone(shop, site):
    shop.with_npm()
    shop.deploy(NPM)

    assert not shop.deploy(NPM, npm_config_ignore_scripts="true")
    shutil.rmtree(site.current / "node_modules")
    assert not shop.deploy(NPM, npm_config_ignore_scripts="true")
    assert shop.deploy(NPM, npm_config_ignore_scripts="true")
