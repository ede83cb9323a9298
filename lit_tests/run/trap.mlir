// RUN: not vyre-mlir run %s --device cpu --grid 3 2>&1 | FileCheck %s
// RUN: %if vulkan %{ not vyre-mlir run %s --device vulkan --grid 3 2>&1 | FileCheck %s %}

"vyre.program"() ({
  %out = "vyre.buffer"() {name = "out", access = "read_write", count = 1, output} : () -> !vyre.buf<ui32>
  %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
  %bad = "vyre.constant"() {value = 130 : ui32} : () -> ui32
  %is_bad = "vyre.eq"(%i, %bad) : (ui32, ui32) -> i1
  "vyre.if"(%is_bad) ({
    // CHECK: trap.mlir:11:5: Trap 'too far' was reached, with address 130.
    "vyre.trap"(%i) {tag = "too far"} : (ui32) -> ()
    gpu.yield
  }, {}) : (i1) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()
