#!/usr/bin/env python3
"""Measures `haulout scan` on a syslog, and the agent at rest and through a storm of Xids. Needs Linux, and no cluster.

cargo build --release && benches/kernel_log.py target/release/haulout [FOLDER]

The agent's host starts as a copy of FOLDER, which may hold a capture of a machine's /sys.
"""

import json
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STORM_LINES = 100_000
REST_SECONDS = 60
ORDINARY = [
    "systemd[1]: Started session-{n}.scope - Session {n} of User ada.",
    'kubelet[2210]: I0302 09:14:22.{n} 2210 reconciler_common.go:245] "Volume attached" pod="jobs/w-{n}"',
    'containerd[1804]: time="2026-03-02T09:14:22.{n}Z" level=info msg="StartContainer returns successfully"',
    "sshd[{n}]: Accepted publickey for ada from 192.0.2.7 port 50022 ssh2",
    "CRON[{n}]: (root) CMD (command -v debian-sa1 > /dev/null && debian-sa1 1 1)",
    "kernel: [{n}.442101] IPv6: ADDRCONF(NETDEV_CHANGE): cali{n}: link becomes ready",
]
OF_DRIVERS = [
    "kernel: [{n}.442101] mlx5_core 0000:41:00.1 eth1: Link up",
    "kernel: [{n}.442101] NVRM: Xid (PCI:0000:3b:00): 45, pid={n}, name=python, Ch 00000008",
]


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def memory(pid: int, field: str) -> float:
    """One of a process's figures, in MiB."""
    line = next(it for it in Path(f"/proc/{pid}/status").read_text().splitlines() if it.startswith(f"{field}:"))
    return int(line.split()[1]) / 1024


def scan(haulout: str, folder: Path, megabytes: int) -> None:
    """One line in a thousand is from the GPU or NIC driver."""
    chance = random.Random(1)
    shapes = (chance.choice(ORDINARY if number % 1000 else OF_DRIVERS) for number in range(80_000))
    block = "".join(f"Mar  2 09:14:22 gpu-1 {it.format(n=chance.randrange(10**6))}\n" for it in shapes).encode()
    log = folder / "syslog"
    with log.open("wb") as file:
        while file.tell() < megabytes * 10**6:
            file.write(block)
    size = log.stat().st_size / 10**6

    runs = []
    for _ in range(5):
        start = time.monotonic()
        child = subprocess.Popen([haulout, "scan", log, "-o", "json"], stdout=subprocess.PIPE)
        assert child.stdout and [fault["code"] for fault in json.load(child.stdout)] == [45]
        _, child.returncode, usage = os.wait4(child.pid, 0)
        runs.append((usage.ru_utime + usage.ru_stime, time.monotonic() - start))
    cpu, wall = sorted(runs)[len(runs) // 2]

    # A child's rusage includes its parent's memory. Reading from a pipe, it stays alive to be asked.
    with subprocess.Popen([haulout, "scan"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as piped:
        assert piped.stdin
        for _ in range(log.stat().st_size // len(block)):
            piped.stdin.write(block)
        peak = memory(piped.pid, "VmHWM")
    print(f"scan of {size:.0f} MB: {size / cpu:.0f} MB/s of CPU time, {size / wall:.0f} by the clock, {peak:.1f} MiB")


def storm(haulout: str, folder: Path) -> None:
    """The agent's API server is a port that refuses, so it keeps its faults in its state folder."""
    kmsg, boot_id, state = folder / "dev/kmsg", folder / "proc/sys/kernel/random/boot_id", folder / "state"
    for path, text in [(kmsg, ""), (boot_id, "first\n")]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    # The monitors wait for settings, so these are stored as by an agent that has once seen its policy.
    ledger = {"health": {}, "lastSeen": {}, "opened": 0, "adopted": False, "earlyRecoveries": []}
    ledger["notes"] = {"settings": {}}
    state.mkdir()
    (state / "state.json").write_text(json.dumps({"format": 1, "node": "gpu-1", "ledger": ledger}))
    closed = socket.socket()
    closed.bind(("127.0.0.1", 0))
    kubeconfig = {
        "current-context": "none",
        "contexts": [{"name": "none", "context": {"cluster": "none"}}],
        "clusters": [{"name": "none", "cluster": {"server": f"http://127.0.0.1:{closed.getsockname()[1]}"}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    paths = [f"--socket={folder}/socket", f"--state-dir={state}", f"--host-root={folder}"]
    command = [haulout, "agent", "--node=gpu-1", "--listen=127.0.0.1:0", *paths]
    agent = subprocess.Popen(command, env={"KUBECONFIG": str(folder / "kubeconfig"), "RUST_LOG": "off"})

    def log(lines: list[str], marker: str) -> None:
        """Returns once the agent has stored the line that follows these."""
        with kmsg.open("a") as file:
            file.writelines(f"NVRM: Xid (PCI:0000:{line}\n" for line in [*lines, marker])
        deadline = time.monotonic() + 120
        while not any(marker in it.read_text() for it in state.glob("*.json")):
            assert agent.poll() is None and time.monotonic() < deadline, "the agent did not report"
            time.sleep(0.05)

    try:
        log([], "01:00): 14, started")
        before = cpu_seconds(agent.pid)
        time.sleep(REST_SECONDS)
        print(
            f"agent, idle: {memory(agent.pid, 'VmRSS'):.1f} MiB, {memory(agent.pid, 'RssAnon'):.1f} of it heap, "
            f"{(cpu_seconds(agent.pid) - before) / REST_SECONDS:.2%} of a core"
        )
        tails = ["45, pid=7, name=job, Ch {0:08x}", "13, pid=7, name=job, Exception on (GPC {1}, TPC {2}, SM 0)"]
        lines = [f"{n % 8:02x}:00): {tails[n // 8 % 2].format(n, n % 7, n % 9)}" for n in range(STORM_LINES)]
        start = time.monotonic()
        log(lines, "01:00): 79, GPU has fallen off the bus.")
        stored = sum(it.stat().st_size for it in state.rglob("*") if it.is_file()) // 1024
        print(
            f"agent, {STORM_LINES} lines from 8 GPUs: at most {memory(agent.pid, 'VmHWM'):.1f} MiB, "
            f"{time.monotonic() - start:.1f} s to the fault behind them, {stored} KiB stored"
        )
    finally:
        agent.terminate()
        agent.wait()
        closed.close()


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    haulout = str(Path(sys.argv[1]).resolve())
    with tempfile.TemporaryDirectory() as folder:
        for megabytes in (100, 1000):
            scan(haulout, Path(folder), megabytes)
        for capture in sys.argv[2:]:
            shutil.copytree(capture, folder, symlinks=True, dirs_exist_ok=True)
        storm(haulout, Path(folder))


if __name__ == "__main__":
    main()
