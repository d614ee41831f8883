import os
import socket
import subprocess

import pytest
from conftest import backend_named
from driver import OTHER

from mom.sandbox import Options, Sandbox, SandboxError
from rig import API_KEY, APP_TOKEN, BOT_TOKEN, Mom


async def sh(sandbox, command):
    return (await sandbox.run(command, timeout=60)).tail.decode().strip()


@pytest.mark.parametrize(
    "frame",
    [
        r"\xff\xff\xff\xff\0\0\0\0",
        r"\0\0\0\3\0\0\0\0abc",
        r'\0\0\0\x0b\0\0\0\0{"id":4242}',
    ],
)
async def test_a_bad_frame_ends_only_that_guest(sandbox, frame):
    await sh(sandbox, "true")
    # The guest's own output belongs to the harness's user, so this replaces the guest instead.
    fake = f"#!/bin/bash\nprintf '{frame}'; sleep 60"
    await sandbox.write("/usr/bin/fake", fake.encode())
    await sh(sandbox, "ln -sf fake /usr/bin/python3")
    await sandbox.stop()
    with pytest.raises(SandboxError, match="protocol"):
        await sh(sandbox, "true")
    await sandbox.reset()
    assert await sh(sandbox, "echo back") == "back"


async def test_the_hosts_files_and_loopback_are_out_of_reach(sandbox, tmp_path):
    (canary := tmp_path / "canary").write_text("x")
    assert await sh(sandbox, f"test -e {canary} || echo absent") == "absent"
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        for address in ("127.0.0.1", "10.0.2.2"):  # the second is the sandbox's name for the first
            assert await sh(sandbox, f"(: </dev/tcp/{address}/{port}) 2>&- || echo shut") == "shut"
    assert await sh(sandbox, "test -w /proc/sys/kernel/core_pattern || echo shut") == "shut"


async def routes(folder, options):
    sandbox = Sandbox(backend_named("bubblewrap"), folder, lambda: options)
    try:
        rows = [
            line.split() for line in (await sh(sandbox, "cat /proc/net/route")).splitlines()[1:]
        ]
    finally:
        await sandbox.remove()
    return {socket.inet_ntoa(bytes.fromhex(row[1])[::-1]): row[0] for row in rows}


async def test_private_ranges_are_closed_unless_opened(tmp_path):
    table = await routes(tmp_path / "a", Options(open_ranges=("10.7.0.0/16",)))
    closed = ["10.0.0.0", "100.64.0.0", "169.254.0.0", "172.16.0.0", "192.168.0.0"]
    assert [table[network] for network in closed] == ["*"] * 5
    assert table["0.0.0.0"] == table["10.7.0.0"] == "tap0"
    assert await routes(tmp_path / "b", Options(network=False)) == {}


async def test_the_shell_finds_no_key_and_nothing_of_another_channel(mom):
    await mom.shell("echo quince-$((6*7)) | tee MEMORY.md /etc/mark /skills/.mark", channel=OTHER)
    hidden = [f"{text[:-1]}[{text[-1]}]" for text in (API_KEY, APP_TOKEN, BOT_TOKEN, "quince-42")]
    places = "/proc/[0-9]*/environ /proc/[0-9]*/cmdline /etc /run /tmp /root /var/lib/mom /skills ."
    search = f"grep -rlaE '{'|'.join(hidden)}' {places} 2>/dev/null; ls {mom.home}"
    assert (await mom.shell(search)).startswith("ls: cannot access")
    assert "quince-42" not in mom.last.text


def test_a_sandbox_leaves_shared_mounts_alone():
    """Under systemd, mounts are shared, and slirp4netns unmounts things for its own sandbox."""
    count = "wc -l < /proc/self/mountinfo"
    script = f"mount --make-rshared / && {count} && {Mom.executable()} sandbox build >&2 && {count}"
    as_root = ["unshare", "--mount", "sh", "-c", script]
    plainly = ["sh", "-c", script.partition("&&")[2]]  # an ordinary user cannot change sharing
    before, after = subprocess.check_output(plainly if os.getuid() else as_root).split()
    assert before == after
