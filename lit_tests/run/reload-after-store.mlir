// RUN: printf '\0\0\0\0\1\0\0\0\2\0\0\0' > %t.bin
// RUN: vyre-mlir run %s -i trips=%t.bin --device cpu | FileCheck %s
// RUN: %if vulkan %{ vyre-mlir run %s -i trips=%t.bin --device vulkan | FileCheck %s %}

// Each load sees the store before it, though the kernel also has a read-only buffer.
// CHECK: y: uint32[3] [ 0 32 30784]
"vyre.program"() ({
  %trips = "vyre.buffer"() {name = "trips", access = "read_only"} : () -> !vyre.buf<ui32>
  %y = "vyre.buffer"() {name = "y", access = "read_write", binding = 1, count = 3, output} : () -> !vyre.buf<ui32>
  %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
  %c0 = "vyre.constant"() {value = 0 : ui32} : () -> ui32
  %c1 = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  %c31 = "vyre.constant"() {value = 31 : ui32} : () -> ui32
  %stop = "vyre.load"(%trips, %i) : (!vyre.buf<ui32>, ui32) -> ui32
  "vyre.loop"(%c0, %stop) ({
  ^bb0(%k: ui32):
    %a = "vyre.load"(%y, %i) : (!vyre.buf<ui32>, ui32) -> ui32
    %b = "vyre.mul"(%a, %c31) : (ui32, ui32) -> ui32
    %c = "vyre.add"(%b, %c1) : (ui32, ui32) -> ui32
    "vyre.store"(%y, %i, %c) : (!vyre.buf<ui32>, ui32, ui32) -> ()
    %d = "vyre.load"(%y, %i) : (!vyre.buf<ui32>, ui32) -> ui32
    %e = "vyre.mul"(%d, %c31) : (ui32, ui32) -> ui32
    %f = "vyre.add"(%e, %c1) : (ui32, ui32) -> ui32
    "vyre.store"(%y, %i, %f) : (!vyre.buf<ui32>, ui32, ui32) -> ()
    gpu.yield
  }) {name = "k"} : (ui32, ui32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 8, 1, 1>} : () -> ()
