// RUN: vyre-mlir run %s --device cpu | FileCheck %s
// RUN: %if vulkan %{ vyre-mlir run %s --device vulkan | FileCheck %s %}

// The invocations leave the loop at different times, with the values 0, 1, 2 and 3. A driver that
// compared those words as floats would find them all equal to 0.0.
// CHECK: is_zero: uint32[4] [1 0 0 0]
"vyre.program"() ({
  %is_zero = "vyre.buffer"() {name = "is_zero", access = "read_write", count = 4, output} : () -> !vyre.buf<ui32>
  %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
  %c0 = "vyre.constant"() {value = 0 : ui32} : () -> ui32
  %c1 = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  %count = "vyre.var"(%c0) {name = "count"} : (ui32) -> !vyre.ref<ui32>
  %blank = "vyre.load"(%is_zero, %i) : (!vyre.buf<ui32>, ui32) -> ui32
  %trips = "vyre.add"(%blank, %i) : (ui32, ui32) -> ui32
  "vyre.loop"(%c0, %trips) ({
  ^bb0(%k: ui32):
    %old = "vyre.get"(%count) : (!vyre.ref<ui32>) -> ui32
    %new = "vyre.add"(%old, %c1) : (ui32, ui32) -> ui32
    "vyre.assign"(%count, %new) : (!vyre.ref<ui32>, ui32) -> ()
    gpu.yield
  }) {name = "k"} : (ui32, ui32) -> ()
  %x = "vyre.get"(%count) : (!vyre.ref<ui32>) -> ui32
  %twice = "vyre.add"(%x, %x) : (ui32, ui32) -> ui32
  %none = "vyre.eq"(%twice, %c0) : (ui32, ui32) -> i1
  "vyre.if"(%none) ({
    "vyre.store"(%is_zero, %i, %c1) : (!vyre.buf<ui32>, ui32, ui32) -> ()
    gpu.yield
  }, {}) : (i1) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 4, 1, 1>} : () -> ()
