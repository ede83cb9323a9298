// RUN: vyre-opt %s --split-input-file --vyre-simplify | FileCheck %s

// CHECK-LABEL: "vyre.program"
// CHECK: %[[I:.*]] = "vyre.invocation_id"
// CHECK-NEXT: %[[FOUR:.*]] = "vyre.constant"() {value = 4 : ui32}
// CHECK-NEXT: "vyre.store"(%{{.*}}, %[[I]], %[[FOUR]])
// CHECK-NEXT: gpu.yield
// CHECK-NEXT: workgroup_size
"vyre.program"() ({
  %out = "vyre.buffer"() {name = "out", access = "read_write", count = 4, output} : () -> !vyre.buf<ui32>
  %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
  %zero = "vyre.constant"() {value = 0 : ui32} : () -> ui32
  %two = "vyre.constant"() {value = 2 : ui32} : () -> ui32
  %four = "vyre.add"(%two, %two) : (ui32, ui32) -> ui32
  %index = "vyre.add"(%i, %zero) : (ui32, ui32) -> ui32
  "vyre.store"(%out, %index, %four) : (!vyre.buf<ui32>, ui32, ui32) -> ()
  %never = "vyre.constant"() {value = false} : () -> i1
  "vyre.if"(%never) ({
    "vyre.store"(%out, %zero, %two) : (!vyre.buf<ui32>, ui32, ui32) -> ()
    gpu.yield
  }, {}) : (i1) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 4, 1, 1>} : () -> ()

// -----

// Adding 0.0 changes -0.0, and the wire format cannot hold -0.0 as a literal.
// CHECK-LABEL: "vyre.program"
// CHECK: "vyre.add"
// CHECK-NOT: "vyre.mul"
// CHECK: "vyre.negate"
"vyre.program"() ({
  %x = "vyre.buffer"() {name = "x", access = "read_write"} : () -> !vyre.buf<f32>
  %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
  %zero = "vyre.constant"() {value = 0.0 : f32} : () -> f32
  %one = "vyre.constant"() {value = 1.0 : f32} : () -> f32
  %old = "vyre.load"(%x, %i) : (!vyre.buf<f32>, ui32) -> f32
  %sum = "vyre.add"(%old, %zero) : (f32, f32) -> f32
  %same = "vyre.mul"(%sum, %one) : (f32, f32) -> f32
  %negative = "vyre.negate"(%zero) : (f32) -> f32
  %new = "vyre.min"(%same, %negative) : (f32, f32) -> f32
  "vyre.store"(%x, %i, %new) : (!vyre.buf<f32>, ui32, f32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 4, 1, 1>} : () -> ()
