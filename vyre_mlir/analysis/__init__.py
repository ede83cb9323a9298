"""Static analyses of programs: validation, effects, kinds of values, statistics and the grid."""

from vyre_mlir.analysis.signatures import Parameter, Signature
from vyre_mlir.analysis.statistics import Stats
from vyre_mlir.analysis.validation.expression_rules import ValidationOptions
from vyre_mlir.analysis.validation.issues import Issue, Report
from vyre_mlir.analysis.validation.validator import validate

__all__ = ["Issue", "Parameter", "Report", "Signature", "Stats", "ValidationOptions", "validate"]
