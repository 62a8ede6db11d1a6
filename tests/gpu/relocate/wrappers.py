"""Print a C wrapper for each call in mpi.h that takes a data buffer.

    python3 wrappers.py PREFIX/include/mpi.h
"""

import re
import sys
from pathlib import Path

PROTOTYPE = re.compile(r"^int (MPIX?_\w+)\((.*)\);$", re.MULTILINE)
BUFFER = re.compile(r"void \*((send|recv|in|out|inout)?buf|buffer|(origin|result|compare)_addr|base)$")
# These have a parameter that is named like a buffer, and that stays in host memory. The addresses in a dynamic window
# are computed by the program, which knows only the host's.
NO_DATA = re.compile(r"MPI_(T_\w+|Free_mem|Win_attach|Win_detach|Buffer_attach|\w+_attach_buffer)(_c)?$")


def wrapper(name: str, buffers: list[bool]) -> str:
    parameters = ", ".join(f"word a{i}" for i in range(len(buffers)))
    arguments = ", ".join(f"relocate(a{i})" if buffer else f"a{i}" for i, buffer in enumerate(buffers))
    return f"int {name}({parameters}) {{ return NEXT({name})({arguments}); }}"


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    calls = {
        name: [bool(BUFFER.search(parameter)) for parameter in parameters.split(",")]
        for name, parameters in PROTOTYPE.findall(Path(sys.argv[1]).read_text())
        if not NO_DATA.match(name)
    }
    if not any(calls.get("MPI_Send", [])):
        sys.exit(f"stand-in: {sys.argv[1]} does not declare MPI_Send as Ferrule's mpi.h does.")
    print('#include "relocate.h"')
    for name, buffers in calls.items():
        if any(buffers):
            print(wrapper(name, buffers))


if __name__ == "__main__":
    main()
