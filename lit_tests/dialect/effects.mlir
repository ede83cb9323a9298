// What upstream's passes may and may not do to our ops.
// RUN: vyre-opt %s --split-input-file --cse --canonicalize --loop-invariant-code-motion | FileCheck %s

// Equal values and reads merge.
// CHECK-LABEL: module @merged {
// CHECK: %[[X:.*]] = "vyre.load"
// CHECK-NEXT: "vyre.add"(%[[X]], %[[X]])
module @merged {
  "vyre.program"() ({
    %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<ui32>
    %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
    %again = "vyre.constant"() {value = 1 : ui32} : () -> ui32
    %x = "vyre.load"(%b, %one) : (!vyre.buf<ui32>, ui32) -> ui32
    %y = "vyre.load"(%b, %again) : (!vyre.buf<ui32>, ui32) -> ui32
    %sum = "vyre.add"(%x, %y) : (ui32, ui32) -> ui32
    "vyre.store"(%b, %one, %sum) : (!vyre.buf<ui32>, ui32, ui32) -> ()
    gpu.yield
  }) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()
}

// -----

// A read does not merge across a write or a barrier.
// CHECK-LABEL: module @clobbered {
// CHECK-COUNT-3: vyre.load
// CHECK-COUNT-2: vyre.get
module @clobbered {
  "vyre.program"() ({
    %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<ui32>
    %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
    %x = "vyre.load"(%b, %one) : (!vyre.buf<ui32>, ui32) -> ui32
    "vyre.store"(%b, %x, %one) : (!vyre.buf<ui32>, ui32, ui32) -> ()
    %y = "vyre.load"(%b, %one) : (!vyre.buf<ui32>, ui32) -> ui32
    "vyre.barrier"() : () -> ()
    %z = "vyre.load"(%b, %one) : (!vyre.buf<ui32>, ui32) -> ui32
    %v = "vyre.var"(%y) : (ui32) -> !vyre.ref<ui32>
    %old = "vyre.get"(%v) : (!vyre.ref<ui32>) -> ui32
    "vyre.assign"(%v, %z) : (!vyre.ref<ui32>, ui32) -> ()
    %new = "vyre.get"(%v) : (!vyre.ref<ui32>) -> ui32
    "vyre.store"(%b, %old, %new) : (!vyre.buf<ui32>, ui32, ui32) -> ()
    gpu.yield
  }) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()
}

// -----

// The two zeros stay apart.
// CHECK-LABEL: module @zeros {
// CHECK: value = 0.000000e+00
// CHECK: value = -0.000000e+00
module @zeros {
  "vyre.program"() ({
    %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<f32>
    %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
    %plus = "vyre.constant"() {value = 0.0 : f32} : () -> f32
    %minus = "vyre.constant"() {value = -0.0 : f32} : () -> f32
    %x = "vyre.div"(%plus, %minus) : (f32, f32) -> f32
    "vyre.store"(%b, %one, %x) : (!vyre.buf<f32>, ui32, f32) -> ()
    gpu.yield
  }) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()
}

// -----

// Different lanes reach these two ballots.
// CHECK-LABEL: module @lanes {
// CHECK: vyre.subgroup_ballot
// CHECK: vyre.if
// CHECK-NEXT: vyre.subgroup_ballot
module @lanes {
  "vyre.program"() ({
    %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<ui32>
    %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
    %x = "vyre.subgroup_ballot"(%i) : (ui32) -> ui32
    "vyre.if"(%i) ({
      %y = "vyre.subgroup_ballot"(%i) : (ui32) -> ui32
      "vyre.store"(%b, %x, %y) : (!vyre.buf<ui32>, ui32, ui32) -> ()
      gpu.yield
    }, {}) : (ui32) -> ()
    gpu.yield
  }) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()
}

// -----

// Unused values are removed, but not a buffer, an atomic or an op that may fault.
// CHECK-LABEL: module @unused {
// CHECK-COUNT-2: vyre.buffer
// CHECK-COUNT-2: vyre.constant
// CHECK-NEXT: "vyre.div"{{.*}} -> si32
// CHECK-NEXT: "vyre.load"{{.*}}si32) -> ui32
// CHECK-NEXT: vyre.atomic
// CHECK-NEXT: gpu.yield
module @unused {
  "vyre.program"() ({
    %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<ui32>
    %idle = "vyre.buffer"() {name = "idle", access = "read_write"} : () -> !vyre.buf<ui32>
    %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
    %s = "vyre.constant"() {value = -1 : si32} : () -> si32
    %a = "vyre.div"(%one, %one) : (ui32, ui32) -> ui32
    %c = "vyre.div"(%s, %s) : (si32, si32) -> si32
    %d = "vyre.load"(%b, %one) : (!vyre.buf<ui32>, ui32) -> ui32
    %e = "vyre.load"(%b, %s) : (!vyre.buf<ui32>, si32) -> ui32
    %f = "vyre.atomic"(%b, %one, %one) {op = "add"} : (!vyre.buf<ui32>, ui32, ui32) -> ui32
    gpu.yield
  }) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()
}
