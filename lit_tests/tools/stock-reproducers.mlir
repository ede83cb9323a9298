// REQUIRES: mlir-opt-22

// Each tool runs the other's reproducers.
// RUN: vyre-opt %s --cse --mlir-generate-reproducer=%t.ours.mlir -o /dev/null
// RUN: mlir-opt-22 %t.ours.mlir --run-reproducer | FileCheck %s
// RUN: not mlir-opt-22 %s --pass-pipeline='builtin.module(func.func(cse),transform-interpreter)' \
// RUN:   --mlir-pass-pipeline-crash-reproducer=%t.theirs.mlir
// RUN: not vyre-opt %t.theirs.mlir --run-reproducer --mlir-print-ir-after-failure 2>&1 \
// RUN:   | FileCheck %s --check-prefixes=CHECK,FAILS

// CHECK: arith.addi
// CHECK-NOT: arith.addi
// FAILS: could not find a nested named sequence
func.func @twice(%a: i32) -> (i32, i32) {
  %b = arith.addi %a, %a : i32
  %c = arith.addi %a, %a : i32
  return %b, %c : i32, i32
}
