"""What can be known about a program without running it."""

from vyre_mlir.analysis.expression_rules import Options
from vyre_mlir.analysis.issues import Issue, Report
from vyre_mlir.analysis.signatures import Parameter, Signature
from vyre_mlir.analysis.statistics import Stats
from vyre_mlir.analysis.validator import validate

__all__ = ["Issue", "Options", "Parameter", "Report", "Signature", "Stats", "validate"]
