// RUN: printf abc > %t.bin
// RUN: vyre-mlir run %s -i bytes=%t.bin --device cpu | FileCheck %s
// RUN: %if vulkan %{ vyre-mlir run %s -i bytes=%t.bin --device vulkan | FileCheck %s %}

// No byte is past 255, so the ranges inside both branches are empty.
// CHECK: bytes: uint8[3] [97 98 99]
"vyre.program"() ({
  %bytes = "vyre.buffer"() {name = "bytes", access = "read_write"} : () -> !vyre.buf<ui8>
  %local = "vyre.local_id"() {axis = 0} : () -> ui32
  %id = "vyre.invocation_id"() {axis = 0} : () -> ui32
  %byte = "vyre.load"(%bytes, %local) : (!vyre.buf<ui8>, ui32) -> tensor<1xi8>
  %word = "vyre.cast"(%byte) {to = ui32} : (tensor<1xi8>) -> ui32
  // A choice that is decided late keeps the branches from being removed early.
  %limit = "vyre.var"(%word) {name = "limit"} : (ui32) -> !vyre.ref<ui32>
  %one = "vyre.constant"() {value = 1.0 : f32} : () -> f32
  %zero = "vyre.constant"() {value = 0.0 : f32} : () -> f32
  %sum = "vyre.add"(%one, %zero) : (f32, f32) -> f32
  %always = "vyre.le"(%one, %sum) : (f32, f32) -> i1
  %never = "vyre.logical_not"(%always) : (i1) -> i1
  "vyre.if"(%never) ({
    "vyre.assign"(%limit, %id) : (!vyre.ref<ui32>, ui32) -> ()
    gpu.yield
  }, {
  }) : (i1) -> ()
  %chosen = "vyre.get"(%limit) : (!vyre.ref<ui32>) -> ui32
  %below = "vyre.le"(%id, %chosen) : (ui32, ui32) -> i1
  "vyre.if"(%below) ({
    %c256 = "vyre.constant"() {value = 256 : ui32} : () -> ui32
    %past = "vyre.ge"(%id, %c256) : (ui32, ui32) -> i1
    "vyre.if"(%past) ({
      "vyre.trap"(%c256) {tag = "unreachable"} : (ui32) -> ()
      gpu.yield
    }, {
    }) : (i1) -> ()
    gpu.yield
  }, {
  }) : (i1) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 256, 1, 1>} : () -> ()
