"""Runs every case on one rank. Under `python -m mpi4py`, a failed assertion ends all ranks.

Starting ranks costs more than most cases do, so one start serves them all.
"""

import sys

from mpi4py import MPI

from tests.mpi import failures, results

for module in (failures, results):
    for name, case in vars(module).items():
        if name.startswith("case_"):
            case(sys.argv[1])
            MPI.COMM_WORLD.Barrier()
            if MPI.COMM_WORLD.rank == 0:
                print("passed", name, flush=True)
