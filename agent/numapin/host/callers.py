"""Who is behind a process, for the history."""

import pwd
import re

from numapin.host import cgroups
from numapin.host.tree import Tree
from numapin.host.units import owning_unit

NO_LOGIN = str((1 << 32) - 1)


def user_named(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"


def caller(tree: Tree, pid: int | str = "self") -> str:
    """Whoever logged in, even after sudo. With no login, its user, or root's service."""
    login = tree.read(f"proc/{pid}/loginuid") or NO_LOGIN
    if login != NO_LOGIN:
        return user_named(int(login))
    unit = owning_unit(cgroups.of_pid(pid, tree) or "/") or ""
    uid = re.search(r"Uid:\s*(\d+)", tree.read(f"proc/{pid}/status") or "")
    number = int(uid[1]) if uid else 0
    return unit if unit.endswith(".service") and not number else user_named(number)
