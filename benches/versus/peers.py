"""The other MPIs: where they come from, and how each is launched."""

import os
import signal
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

PEERS = Path(os.environ.get("MPI_PEERS", Path.home() / ".cache/mpi-peers"))
PACKAGES = {"openmpi": "openmpi", "mpich": "mpich", "mvapich": "mvapich", "impi": "impi_rt"}
RANKS = {"shm": 2, "threads": 2, "tcp": 2, "crowded": 8, "crowded3": 3, "job2": 2, "job32": 32}
OURS = "ferrule"
# These spin through their time slices when ranks outnumber cores, and would take minutes a round.
HOPELESS = {("mvapich", "crowded"), ("mvapich", "crowded3"), ("mvapich", "job32")}


@dataclass
class Launch:
    flags: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)


def launch_settings(library: str, group: str) -> Launch:
    """Ferrule runs on its defaults; each peer gets the fastest settings found for it."""
    tcp, crowded = group == "tcp", RANKS[group] > 2
    over_tcp = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
    if library == OURS:
        return Launch(env={"FERRULE_TRANSPORTS": "tcp"} if tcp else {})
    if library == "openmpi":
        paths = "tcp,self --mca btl_tcp_if_include lo" if tcp else "sm,self"
        flags = f"--allow-run-as-root --oversubscribe --mca pml ob1 --mca osc ^ucx --mca btl {paths}"
        return Launch(flags.split())
    if library == "impi":
        root = PEERS / "impi"
        env = {"I_MPI_ROOT": str(root), "I_MPI_FABRICS": "ofi" if tcp else "shm"}
        if tcp:
            env |= over_tcp | dict.fromkeys(["FI_PROVIDER_PATH", "LD_LIBRARY_PATH"], str(root / "lib"))
            env |= {"I_MPI_COLL_INTRANODE": "pt2pt"}  # Otherwise its collectives still use shared memory.
        if crowded:
            env |= {"I_MPI_THREAD_YIELD": "2", "I_MPI_SPIN_COUNT": "1"}
        return Launch(env=env)
    env = {"MPIR_CVAR_CH4_CMA_ENABLE": "1"}
    if crowded:
        env |= {"MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1", "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "200"}
    if tcp:
        env |= over_tcp | {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi"}
    return Launch([] if crowded else ["-bind-to", "core"], env)


def install_peers() -> None:
    for name, package in PACKAGES.items():
        if not (PEERS / name / "bin/mpiexec").exists():
            create = ["micromamba", "create", "-qy", "-c", "conda-forge", "-p", str(PEERS / name), package]
            subprocess.run(create, check=True, stdout=sys.stderr)


def enter_private_network() -> None:
    if "VERSUS_ISOLATED" not in os.environ:
        os.environ["VERSUS_ISOLATED"] = "1"
        os.execvp("unshare", ["unshare", "-n" if os.geteuid() == 0 else "-rn", *sys.argv])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])


def run_job(library: str, prefix: Path, group: str, program: list[str | Path], may_fail: bool = False) -> str | None:
    settings = launch_settings(library, group)
    command: list[str | Path] = [prefix / "bin/mpiexec", *settings.flags, "-n", str(RANKS[group]), *program]
    level = {"VERSUS_THREADS": "1"} if group == "threads" else {}
    with subprocess.Popen(
        command, env=os.environ | settings.env | level, text=True, start_new_session=True,
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
    ) as job:
        try:
            output = job.communicate(timeout=120)[0]
        except subprocess.TimeoutExpired:
            os.killpg(job.pid, signal.SIGTERM)
            output = job.communicate()[0]
    if job.returncode == 0 or may_fail:
        return output
    print(f"{library} failed in {group}: status {job.returncode}", file=sys.stderr)
    return None
