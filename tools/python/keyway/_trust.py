"""Whether a cache of compiled code may be loaded from: whoever can write there could run anything as this user."""

import grp
import os
import pwd
import stat
from pathlib import Path


def _has_private_group(status: os.stat_result) -> bool:
    try:
        group, owner = grp.getgrgid(status.st_gid), pwd.getpwuid(status.st_uid)
    except KeyError:  # A container's user has only numbers.
        return status.st_gid == os.getegid()
    return {group.gr_name, *group.gr_mem} == {owner.pw_name}


def require_trusted(path: Path, variable: str) -> None:
    """Root is trusted, and so is whoever installed this package."""
    status = path.stat()
    has_stranger = status.st_uid not in (0, os.geteuid(), Path(__file__).stat().st_uid)
    has_shared_group = status.st_mode & stat.S_IWGRP and not _has_private_group(status)
    if has_stranger or has_shared_group or status.st_mode & stat.S_IWOTH:
        raise ImportError(
            f"other users can write to {path}, so no code is loaded from it; make it yours and `chmod go-w` it, "
            f"or set {variable} to another folder"
        )
