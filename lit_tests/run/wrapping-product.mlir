// RUN: vyre-mlir run %s --device cpu | FileCheck %s
// RUN: %if vulkan %{ vyre-mlir run %s --device vulkan | FileCheck %s %}

// 0xFFFFFFFF is a multiple of 3, but its products are not once they have wrapped.
// CHECK: rests: uint32[4] [0 0 2 1]
"vyre.program"() ({
  %rests = "vyre.buffer"() {name = "rests", access = "read_write", count = 4, output} : () -> !vyre.buf<ui32>
  %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
  %ones = "vyre.constant"() {value = 4294967295 : ui32} : () -> ui32
  %three = "vyre.constant"() {value = 3 : ui32} : () -> ui32
  %product = "vyre.mul"(%i, %ones) : (ui32, ui32) -> ui32
  %rest = "vyre.mod"(%product, %three) : (ui32, ui32) -> ui32
  "vyre.store"(%rests, %i, %rest) : (!vyre.buf<ui32>, ui32, ui32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()
