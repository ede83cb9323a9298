// RUN: vyre-mlir run %s --device cpu | FileCheck %s
// RUN: %if vulkan %{ vyre-mlir run %s --device vulkan | FileCheck %s %}

// The square of 1 + 2^-12 is 1 + 2^-11 + 2^-24, and rounding it first loses the last term. In the
// loop, a factor becomes a constant only when the driver unrolls it.
// CHECK: lost: float32[3] [1. 1. 2.]
"vyre.program"() ({
  %lost = "vyre.buffer"() {name = "lost", access = "read_write", count = 3, output} : () -> !vyre.buf<f32>
  %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
  %c1 = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  %c3 = "vyre.constant"() {value = 3 : ui32} : () -> ui32
  %root = "vyre.constant"() {value = 1.000244140625 : f32} : () -> f32
  %rounded = "vyre.constant"() {value = 1.00048828125 : f32} : () -> f32
  %scale = "vyre.constant"() {value = 16777216.0 : f32} : () -> f32
  %is_first = "vyre.logical_not"(%i) : (ui32) -> i1
  "vyre.if"(%is_first) ({
    %zero = "vyre.load"(%lost, %i) : (!vyre.buf<f32>, ui32) -> f32
    %addend = "vyre.sub"(%zero, %rounded) : (f32, f32) -> f32
    %rest = "vyre.fma"(%root, %root, %addend) : (f32, f32, f32) -> f32
    %shown = "vyre.mul"(%rest, %scale) : (f32, f32) -> f32
    "vyre.store"(%lost, %i, %shown) : (!vyre.buf<f32>, ui32, f32) -> ()
    "vyre.loop"(%c1, %c3) ({
    ^bb0(%k: ui32):
      %times = "vyre.cast"(%k) {to = f32} : (ui32) -> f32
      %factor = "vyre.mul"(%times, %root) : (f32, f32) -> f32
      %addends = "vyre.mul"(%times, %addend) : (f32, f32) -> f32
      %rests = "vyre.fma"(%factor, %root, %addends) : (f32, f32, f32) -> f32
      %all_shown = "vyre.mul"(%rests, %scale) : (f32, f32) -> f32
      "vyre.store"(%lost, %k, %all_shown) : (!vyre.buf<f32>, ui32, f32) -> ()
      gpu.yield
    }) {name = "k"} : (ui32, ui32) -> ()
    gpu.yield
  }, {}) : (i1) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()
