"""One kernel on several ranks, with its collectives performed by MPI."""
