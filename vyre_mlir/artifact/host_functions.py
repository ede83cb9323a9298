"""The host functions in IREE's module, which the compiler writes and the runtime calls."""

from vyre_mlir.artifact.plan import Stage

# IREE's flags, for the command buffers that the runtime and the host functions make.
REUSABLE_COMMANDS, TRANSFER_AND_DISPATCH, ANY_QUEUE = 0, 3, -1
# A barrier's masks of pipeline stages: every kind of command on each side of it, and the host.
ALL_BEFORE, ALL_AFTER, HOST_STAGE = 28, 13, 32


def executable_name(number: int) -> str:
    """The name of a kernel in IREE's module. An artifact holds only kernel 0."""
    return f"kernel{number}"


def load_function(executable: str) -> str:
    """The host function that loads a kernel's code onto the device."""
    return f"{executable}_load"


def dispatch_function(executable: str, stage: Stage) -> str:
    """The host function that records one dispatch of a stage."""
    return f"{executable}_{stage.entry}"


def whole_launch_function(executable: str, stage: Stage) -> str:
    """The host function that makes a finished command buffer of one dispatch of a stage.

    A stage has one if it takes words of a uniform buffer, and its kernel has no other stage but
    versions of it.
    """
    return f"{executable}_{stage.entry}_alone"
