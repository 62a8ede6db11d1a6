"""Runs MPI jobs on fake hosts that the model adapter connects. The tests and the benchmark share it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
# UCX may flush towards a peer that has just finalized. Its default timeout would then add nine seconds to the job.
UCX = {"UCX_TLS": "rc_verbs,ud_verbs,self", "UCX_RC_TIMEOUT": "100ms"}
Command = Sequence[str | Path]


@dataclass(frozen=True)
class Result:
    status: int | None  # None if it ran out of time
    output: str
    errors: str
    counters: list[dict[str, Any]]

    def total(self, name: str) -> int:
        return sum(process[name] for process in self.counters)

    def complaint(self) -> str:
        ending = "ran out of time" if self.status is None else f"exit status {self.status}"
        lines = [line.strip() for line in self.errors.splitlines() if line.strip("- ")]
        return f"{ending}: {lines[0][:240]}" if lines else ending


@dataclass(frozen=True)
class Mpi:
    """An installation of Ferrule, or one of MPICH or Open MPI with UCX to compare it with."""

    prefix: Path

    @property
    def name(self) -> str:
        marks = {"ferrule": "ferrule", "openmpi": "ompi_info", "mpich": "mpichversion"}
        for name, program in marks.items():
            if (self.prefix / "bin" / program).exists():
                return name
        sys.exit(f"{self.prefix} holds no MPI that is known here")

    def compile(self, source: Path, directory: Path) -> Path:
        program, lib = directory / f"{source.stem}-{self.name}", self.prefix / "lib"
        flags = [f"-I{self.prefix}/include", f"-L{lib}", "-lmpi", f"-Wl,-rpath,{lib},--allow-shlib-undefined"]
        if not program.exists():
            subprocess.run(["cc", "-O2", source, "-o", program, *flags], check=True)
        return program

    def launcher(self, directory: Path, nodes: int, each: int) -> Command:
        """Ferrule runs on its defaults. The others are told to use UCX, and UCX to use verbs."""
        hosts, rsh = ",".join(f"node{node}:{each}" for node in range(nodes)), HERE / "rsh"
        flags: Command = ["--rsh", rsh, "--bind-to", "none"]
        if self.name == "mpich":
            flags = ["-launcher", "rsh", "-launcher-exec", rsh, "-localhost", "127.0.0.1"]
            flags = [*flags, "-genv", "MPIR_CVAR_CH4_NETMOD", "ucx"]
        elif self.name == "openmpi":
            words = "--allow-run-as-root --bind-to none --mca pml ucx --mca osc ucx --mca btl self"
            words += " --mca pml_ucx_tls any --mca pml_ucx_devices any"
            flags = [*words.split(), "--prtemca", "plm_ssh_no_tree_spawn", "1", "--prtemca", "plm_ssh_agent", rsh]
        library = directory / ("libibverbs.so.1" if self.name == "ferrule" else "overlay.so")
        return [
            "env",
            f"LD_PRELOAD={library}",
            self.prefix / "bin/mpiexec",
            *flags,
            "-host",
            hosts,
            "-n",
            str(nodes * each),
        ]


@contextmanager
def workshop() -> Iterator[Path]:
    """Moves this script into a network of its own, and gives a directory with the model built in it."""
    if "MODEL_IB_ISOLATED" not in os.environ:
        os.environ["MODEL_IB_ISOLATED"] = "1"
        os.execvp("unshare", ["unshare", "-n" if os.geteuid() == 0 else "-rn", sys.executable, *sys.argv])
    # Open MPI's daemons do not use loopback, so there is also an interface that leads nowhere.
    for words in "link set lo up", "link add stub type veth", "address add 192.0.2.1/24 dev stub", "link set stub up":
        subprocess.run(["ip", *words.split()], check=True)
    with tempfile.TemporaryDirectory(prefix="model-adapter-") as directory:
        if built := os.environ.get("MODEL_IB_BUILT"):
            shutil.copytree(built, directory, dirs_exist_ok=True)
        subprocess.run(["make", "-sj2", "-C", HERE / "model", f"OUT={directory}"], check=True)
        yield Path(directory)


def compile_verbs(source: Path, directory: Path) -> Path:
    program, flags = directory / source.stem, [f"-I{HERE}/programs", f"-Wl,-rpath,{directory}"]
    subprocess.run(["cc", "-O2", source, "-o", program, directory / "libibverbs.so.1", *flags], check=True)
    return program


def stop(job: subprocess.Popen[bytes]) -> None:
    for how in signal.SIGTERM, signal.SIGKILL:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(job.pid, how)
            job.wait(5)


def run(command: Command, settings: Mapping[str, str], seconds: float) -> Result:
    """Runs one job on a fabric of its own."""
    with tempfile.TemporaryDirectory(prefix="model-adapter-", dir="/dev/shm") as name:
        place = Path(name)
        model = {"MODEL_IB_FABRIC": f"{name}/fabric", "MODEL_IB_COUNTERS": name}
        with (place / "output").open("w") as output, (place / "errors").open("w") as errors:
            job = subprocess.Popen(
                command,
                env={**UCX, **os.environ, **model, **settings},
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
            )
        try:
            status = job.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            stop(job)
        counters = []
        for path in place.glob("*.json"):
            with suppress(json.JSONDecodeError):  # The process was killed as it wrote.
                counters.append(json.loads(path.read_text()))
        said, complained = ((place / stream).read_text(errors="replace") for stream in ("output", "errors"))
        return Result(status, said, complained, counters)
