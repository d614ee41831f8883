"""A program: enter new namespaces as their root, mount and route, then become another program.

Its one argument is JSON: `folders` to show below STAGE, `overlay`, `routes` (None for no network),
`ids` (the first subordinate user and group id), `programs` (paths by name), `cgroup` (a file to
join one by), `rlimits` (values by name) and `argv`.
"""

import ctypes
import json
import os
import resource
import sys
from typing import Any

STAGE = "/tmp"
ID_COUNT = 65536
ALIVE_FD = 99  # while a process holds this open, the network stays up

_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_BIND = 0x1000
_libc = ctypes.CDLL(None, use_errno=True)


def _must(result: int, what: str) -> None:
    if result:
        sys.exit(f"cannot {what}: {os.strerror(ctypes.get_errno())}")


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    os.makedirs(target, exist_ok=True)
    done = _libc.mount(source.encode(), target.encode(), kind.encode(), flags, options.encode())
    _must(done, f"mount {kind or 'a folder'} on {target}")


def _run(*argv: str, stdin: str = "") -> None:
    read_end, write_end = os.pipe()
    child = os.posix_spawn(argv[0], argv, {}, file_actions=[(os.POSIX_SPAWN_DUP2, read_end, 0)])
    with open(write_end, "w") as stream:
        stream.write(stdin)
    if os.waitpid(child, 0)[1]:
        sys.exit(1)  # it has said why


def _map_ids(pid: int, spec: dict[str, Any]) -> None:
    for kind, own, first in zip("ug", (os.getuid(), os.getgid()), spec["ids"], strict=True):
        if os.getuid() == 0:  # real root is never mapped: it owns too much of the kernel
            with open(f"/proc/{pid}/{kind}id_map", "w") as file:
                file.write(f"0 {first} {ID_COUNT}")
        else:
            ranges = (pid, 0, own, 1, 1, first, ID_COUNT - 1)
            _run(spec["programs"][f"new{kind}idmap"], *map(str, ranges))


def _help_from_outside(pid: int, spec: dict[str, Any], alive: int, ready: int) -> None:
    """Only a process outside the namespaces can give them ids and a way out."""
    quiet = os.open(os.devnull, os.O_RDWR)
    os.dup2(quiet, 0)
    os.dup2(quiet, 1)
    if not os.read(alive, 1):
        return
    _map_ids(pid, spec)
    if spec["routes"] is None:
        os.write(ready, b"1")
        return
    if os.getuid() == 0:  # or what slirp4netns unmounts for itself, the host loses too
        _must(_libc.unshare(_NEW_MOUNTS), "create a mount namespace")
        _mount("none", "/", flags=0x44000)  # private, all the way down
    os.set_inheritable(alive, True)
    os.set_inheritable(ready, True)
    options = "--configure --mtu=65520 --disable-host-loopback --enable-sandbox --enable-seccomp"
    fds = (f"--ready-fd={ready}", f"--exit-fd={alive}")
    program = spec["programs"]["slirp4netns"]
    os.execv(program, [program, *options.split(), *fds, str(pid), "tap0"])


def main(spec: dict[str, Any]) -> None:
    pid = os.getpid()
    (alive_out, alive_in), (ready_out, ready_in) = os.pipe(), os.pipe()
    if os.fork() == 0:
        os.close(alive_in)
        _help_from_outside(pid, spec, alive_out, ready_in)
        os._exit(0)
    os.close(ready_in)
    if spec["cgroup"]:
        with open(spec["cgroup"], "w") as members:
            members.write("0")
    _must(_libc.unshare(_NEW_USERS | _NEW_MOUNTS | _NEW_NETWORK), "create a user namespace")
    os.write(alive_in, b"1")
    if not os.read(ready_out, 1):
        sys.exit(1)  # the helper has said why
    os.dup2(alive_in, ALIVE_FD)

    # Opened while still the folders' owner: the namespace's root may not get past their parents.
    folders = {name: os.open(path, os.O_PATH) for name, path in spec["folders"].items()}
    os.setgroups([])
    os.setresgid(0, 0, 0)
    os.setresuid(0, 0, 0)
    os.umask(0o022)
    _mount("stage", STAGE, "tmpfs")
    os.chdir(STAGE)
    for name, descriptor in folders.items():
        _mount(f"/proc/self/fd/{descriptor}", name, flags=_BIND)
    if spec["overlay"]:
        for name in ("system/upper", "system/work"):
            os.makedirs(name, exist_ok=True)
        layers = "userxattr,lowerdir=base,upperdir=system/upper,workdir=system/work"
        _mount("overlay", "root", "overlay", options=layers)
    routes = "".join(f"route replace {route}\n" for route in spec["routes"] or ())
    _run(spec["programs"]["ip"], "-batch", "-", stdin=f"link set lo up\n{routes}")
    for name, value in spec["rlimits"].items():  # inside a user namespace, these count only it
        limit = getattr(resource, f"RLIMIT_{name}")
        if (allowed := resource.getrlimit(limit)[1]) != resource.RLIM_INFINITY:
            value = min(value, allowed)
        resource.setrlimit(limit, (value, value))
    os.execve(spec["argv"][0], spec["argv"], {})


if __name__ == "__main__":
    try:
        main(json.loads(sys.argv[1]))
    except OSError as error:
        sys.exit(str(error))
