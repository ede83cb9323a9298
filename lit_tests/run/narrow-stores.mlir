// RUN: vyre-mlir run %s --device cpu | FileCheck %s
// RUN: %if vulkan %{ vyre-mlir run %s --device vulkan | FileCheck %s %}

// Invocation i stores 200 / i as a byte, in the same word as its neighbours do. Division by zero
// gives all ones. The stores of invocations 7 and up are past the end, and do nothing.
// CHECK: bytes: uint8[7] [255 200 100 66 50 40 33]
"vyre.program"() ({
  %bytes = "vyre.buffer"() {name = "bytes", access = "read_write", count = 7, output} : () -> !vyre.buf<ui8>
  %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
  %whole = "vyre.constant"() {value = 200 : ui32} : () -> ui32
  %share = "vyre.div"(%whole, %i) : (ui32, ui32) -> ui32
  %byte = "vyre.cast"(%share) {to = ui8} : (ui32) -> ui32
  "vyre.store"(%bytes, %i, %byte) : (!vyre.buf<ui8>, ui32, ui32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()
