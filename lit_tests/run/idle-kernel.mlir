// RUN: vyre-mlir run %s --device cpu | FileCheck %s
// RUN: %if vulkan %{ vyre-mlir run %s --device vulkan | FileCheck %s %}

// The only store is out of bounds, so the optimiser leaves a stage that has no buffer at all.
// CHECK: y: uint32[2] [0 0]
"vyre.program"() ({
  %y = "vyre.buffer"() {name = "y", access = "read_write", count = 2, output} : () -> !vyre.buf<ui32>
  %two = "vyre.constant"() {value = 2 : ui32} : () -> ui32
  %i = "vyre.local_id"() {axis = 0} : () -> ui32
  %far = "vyre.add"(%i, %two) : (ui32, ui32) -> ui32
  "vyre.store"(%y, %far, %far) : (!vyre.buf<ui32>, ui32, ui32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()
