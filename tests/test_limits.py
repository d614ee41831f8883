"""One channel that exhausts its own sandbox stops no other, and comes back."""

import asyncio

from driver import OTHER, bash, until

from rig import GENERAL


async def test_memory(launch):
    mom = await launch("limits: {memory_mb: 128}")
    said = (await mom.bot.run("doctor"))[1]
    assert "processes, disk" in said
    output = await mom.shell("python3 -c 'print(len(b\"x\" * 2**28))'")
    assert ("Exit code 137" in output) == (
        "Limits in force: memory" in said
    )  # doctor tells the truth
    assert await mom.shell("echo fine") == "fine"


async def test_processes(launch):
    mom = await launch(f"channels: {{{GENERAL}: {{limits: {{processes: 40}}}}}}")
    spawn = 'os.posix_spawn("/bin/sleep", ["sleep", "900"], {})'
    many = f"python3 -c 'import os; [{spawn} for _ in range(60)]'"
    assert "temporarily unavailable" in await mom.shell(many)
    assert await mom.shell(many, channel=OTHER) == "(no output)"
    await mom.turn(
        bash(
            "exec python3 -c 'import os\nwhile True:\n try: os.fork()\n except OSError: pass'",
            timeout=2,
        )
    )
    await mom.turn(bash("pkill sleep"))
    assert await mom.shell("echo fine") == "fine"


async def test_disk(launch):
    mom = await launch("limits: {disk_mb: 50}")
    assert "File size limit" in await mom.shell("head -c 60M /dev/zero > one; rm one")
    fill = "for n in 1 2 3; do head -c 30M /dev/zero > f$n; done; sleep 900"
    assert "holds over 50 MB" in await mom.shell(fill)
    assert "File size limit" in await mom.shell("head -c 2M /dev/zero > more")
    assert await mom.shell("head -c 2M /dev/zero > more", channel=OTHER) == "(no output)"
    await mom.turn(bash("rm f? more"))
    await until(lambda: not (mom.workspace().parent / "over-disk-limit").exists())
    assert await mom.shell("head -c 2M /dev/zero > more") == "(no output)"


async def test_an_idle_sandbox_stops_unless_something_is_running(launch):
    mom = await launch("limits: {idle_seconds: 0.3}")
    await mom.turn(bash("tmux new -d 'sleep 900'"), channel=OTHER)
    await mom.turn(bash("true"))
    while f"{GENERAL}  asleep" not in (listing := (await mom.bot.run("sandbox", "list"))[1]):
        await asyncio.sleep(0.1)
    assert f"{OTHER}  running" in listing


async def test_closing_the_network_takes_effect_at_reload(mom):
    asked = await mom.turn(bash("true"))
    mom.configure("network: false")
    await mom.command("reload", asked, "Reloaded")
    assert await mom.shell("grep -c tap0 /proc/net/route; true") == "0"


async def test_a_channel_whose_base_system_is_gone_keeps_its_files(mom):
    await mom.turn(bash("echo kept > f; touch /etc/installed"))
    await mom.bot.stop()
    (mom.workspace().parent / "base").write_text("an-older-one")
    await mom.bot.start()
    assert await mom.shell("cat f; ls /etc | grep -c installed; true") == "kept\n0"
