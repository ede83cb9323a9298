"""The names of the buffers that an adjoint adds, and of the words that the host gives it."""

WORDS = "adjoint.words"
LOG = "adjoint.log"
DEPTH = "adjoint.depth"  # The number of the log's entries for each thread, as a buffer and a word.
PARTIALS = "adjoint.partials"
FOLDED = "adjoint.folded"
STEPS = "steps"  # The word for the number of steps in a part.
PITCH = "pitch"  # The word for the number of partial sums that are added up together.


def cotangent(buffer: str) -> str:
    return f"{buffer}.cotangent"


def copy(buffer: str) -> str:
    """The copy of a written buffer on which the program is run again."""
    return f"{buffer}.copy"


def saved(element: object) -> str:
    """What the main launch has computed for the gathers."""
    return f"adjoint.saved.{element}"


def groups(axis: int) -> str:
    """The number of workgroups of the forward launch."""
    return f"groups {axis}"


def threads(axis: int) -> str:
    """The number of threads in those workgroups, up to the last that does anything."""
    return f"threads {axis}"


def count(axis: int) -> str:
    """The word for the number of threads on an axis of a gather's grid."""
    return f"count {axis}"


def first(axis: int) -> str:
    """The word for the digit that the first thread on an axis has."""
    return f"first {axis}"
