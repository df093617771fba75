"""Finding the app in a checkout that holds more than the app."""

from pathlib import Path

_DEPTHS = ("", "*/", "*/*/", "*/*/*/")


def apps_in(folder: Path) -> list[Path]:
    """The folder itself, or else those nearest beneath it. A package's own test app is none."""
    for depth in _DEPTHS:
        found = [it.parents[1] for it in sorted(folder.glob(f"{depth}bootstrap/app.php"))]
        if apps := [
            it for it in found if not any(map(_is_installed, it.relative_to(folder).parts))
        ]:
            return apps
    return []


def top_of_checkout(folder: Path) -> Path:
    return next((it for it in (folder, *folder.parents) if (it / ".git").exists()), folder)


def _is_installed(name: str) -> bool:
    return name in ("vendor", "node_modules") or name.startswith(".")
