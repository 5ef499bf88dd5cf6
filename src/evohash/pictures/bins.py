"""Moving one file to the system's bin through Send2Trash, and never deleting it."""

import os
import secrets
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from evohash.runtime.extras import require

_NO_BIN = "its disk or share has no bin that takes it"


def send2trash() -> Any:
    return require("send2trash", "images", "Moving files to the bin")


def move_to_bin(path: Path) -> Path | None:
    """Its place there, if that can be told. An OSError means that it stays."""
    facts = path.lstat()
    if sys.platform not in ("win32", "darwin") and not _home_bin().is_absolute():
        raise OSError("XDG_DATA_HOME is set, but not to an absolute path")  # Send2Trash would make a bin right here
    try:
        (_send_guarded if sys.platform == "win32" else send2trash().send2trash)(path)
    except send2trash().TrashPermissionError as error:
        raise OSError(_NO_BIN) from error
    if os.path.lexists(path):
        raise OSError(_NO_BIN)
    return _place_in_bin(path, facts)


def _send_guarded(path: Path) -> None:
    """Windows silently deletes what its bin cannot take. A second name saves the bytes, and shows who has them."""
    spare = path.with_name(f"evohash-spare-{secrets.token_hex(4)}{path.suffix}")
    if path.resolve().drive.startswith("\\\\"):  # a share, whose count of names may be stale
        raise OSError(_NO_BIN)
    names = path.stat().st_nlink
    try:
        os.link(path, spare)
    except OSError as error:
        raise OSError("on this disk, Windows might delete it instead") from error
    try:
        send2trash().send2trash(path)
    finally:
        if os.path.lexists(path) or spare.stat().st_nlink > max(names, 1):
            spare.unlink()
        else:
            spare.rename(path)


def _home_bin() -> Path:
    return Path(os.path.expanduser(os.environ.get("XDG_DATA_HOME", "~/.local/share")), "Trash")


def _place_in_bin(path: Path, facts: os.stat_result) -> Path | None:
    """Send2Trash does not say. A bin adds to a name that it has already. That of Windows gives names of its own."""
    if sys.platform == "win32":
        return None
    user, start = os.getuid(), path.name.partition(".")[0]
    top = next(filter(os.path.ismount, path.resolve().parents))
    bins = [_home_bin() / "files", top / f".Trash/{user}/files", top / f".Trash-{user}/files"]
    for folder in [Path.home() / ".Trash", top / f".Trashes/{user}"] if sys.platform == "darwin" else bins:
        with suppress(OSError):
            if os.path.lexists(own := folder / path.name) and os.path.samestat(own.lstat(), facts):
                return own
            for each in (folder / name for name in os.listdir(folder) if name.startswith(start)):
                if os.path.samestat(each.lstat(), facts):
                    return each
    return None
