// RUN: vyre-mlir run %s --device cpu | FileCheck %s
// RUN: %if vulkan %{ vyre-mlir run %s --device vulkan | FileCheck %s %}

// Each lane stores 200 / i as a byte beside its neighbours'. Division by zero gives all ones, and
// the stores of lanes 7 and up, past the end, do nothing.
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
