// RUN: vyre-opt %s --vyre-dissolve-scopes | FileCheck %s

// CHECK-LABEL: "vyre.buffer"() {{.*}}name = "scopes"
// CHECK-NEXT: vyre.invocation_id
// CHECK-NEXT: vyre.store
// CHECK-NEXT: gpu.yield
"vyre.program"() ({
  %out = "vyre.buffer"() {name = "scopes", access = "read_write"} : () -> !vyre.buf<ui32>
  "vyre.region"() ({
    %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
    "vyre.block"() ({
      "vyre.store"(%out, %i, %i) : (!vyre.buf<ui32>, ui32, ui32) -> ()
      gpu.yield
    }) : () -> ()
    gpu.yield
  }) {generator = "g"} : () -> ()
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()

// A condition from outside the loop is tested once.
// CHECK-LABEL: name = "invariant"
// CHECK: vyre.if
// CHECK-NEXT: vyre.loop
"vyre.program"() ({
  %out = "vyre.buffer"() {name = "invariant", access = "read_write"} : () -> !vyre.buf<ui32>
  %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
  %n = "vyre.buf_len"(%out) : (!vyre.buf<ui32>) -> ui32
  "vyre.loop"(%i, %n) ({
  ^body(%k: ui32):
    "vyre.if"(%i) ({
      "vyre.store"(%out, %k, %k) : (!vyre.buf<ui32>, ui32, ui32) -> ()
      gpu.yield
    }, {}) : (ui32) -> ()
    gpu.yield
  }) {name = "k"} : (ui32, ui32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()

// The If stays in the loop if its condition is the counter, or if a bound can fault.
// CHECK-LABEL: name = "stays"
// CHECK-NOT: vyre.if
// CHECK: vyre.loop
// CHECK-NEXT: ^bb0
// CHECK-NEXT: vyre.if
// CHECK: vyre.loop
// CHECK-NEXT: ^bb0
// CHECK-NEXT: vyre.if
"vyre.program"() ({
  %out = "vyre.buffer"() {name = "stays", access = "read_write"} : () -> !vyre.buf<si32>
  %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
  %n = "vyre.buf_len"(%out) : (!vyre.buf<si32>) -> ui32
  %signed = "vyre.load"(%out, %i) : (!vyre.buf<si32>, ui32) -> si32
  "vyre.loop"(%i, %n) ({
  ^body(%k: ui32):
    "vyre.if"(%k) ({
      "vyre.return"() : () -> ()
      gpu.yield
    }, {}) : (ui32) -> ()
    gpu.yield
  }) {name = "k"} : (ui32, ui32) -> ()
  "vyre.loop"(%i, %signed) ({
  ^body(%j: ui32):
    "vyre.if"(%i) ({
      "vyre.return"() : () -> ()
      gpu.yield
    }, {}) : (ui32) -> ()
    gpu.yield
  }) {name = "j"} : (ui32, si32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()
