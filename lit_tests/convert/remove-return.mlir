// RUN: vyre-opt %s --vyre-remove-return | FileCheck %s

// What follows a Return is guarded, and so is the body of the loop around it.
// CHECK-LABEL: name = "in_a_loop"
// CHECK: %[[RUNNING:.*]] = "vyre.var"{{.*}} running}
// CHECK: vyre.loop
// CHECK-NEXT: ^bb0
// CHECK-NEXT: %[[GOES_ON:.*]] = "vyre.get"(%[[RUNNING]])
// CHECK-NEXT: "vyre.if"(%[[GOES_ON]])
// CHECK: %[[FALSE:.*]] = "vyre.constant"() {{.*}}value = false
// CHECK-NEXT: "vyre.assign"(%[[RUNNING]], %[[FALSE]])
// CHECK-NOT: vyre.return
// CHECK: %[[AFTER:.*]] = "vyre.get"(%[[RUNNING]])
// CHECK-NEXT: "vyre.if"(%[[AFTER]])
// CHECK-NEXT: vyre.store
"vyre.program"() ({
  %out = "vyre.buffer"() {name = "in_a_loop", access = "read_write"} : () -> !vyre.buf<ui32>
  %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
  %n = "vyre.buf_len"(%out) : (!vyre.buf<ui32>) -> ui32
  "vyre.loop"(%i, %n) ({
  ^body(%k: ui32):
    %found = "vyre.load"(%out, %k) : (!vyre.buf<ui32>, ui32) -> ui32
    "vyre.if"(%found) ({
      "vyre.return"() : () -> ()
      gpu.yield
    }, {}) : (ui32) -> ()
    gpu.yield
  }) {name = "k"} : (ui32, ui32) -> ()
  "vyre.store"(%out, %i, %n) : (!vyre.buf<ui32>, ui32, ui32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()

// An invocation that has returned runs again after a grid barrier.
// CHECK-LABEL: name = "two_stages"
// CHECK: vyre.assign
// CHECK-NEXT: vyre.barrier
// CHECK-NEXT: vyre.store
"vyre.program"() ({
  %out = "vyre.buffer"() {name = "two_stages", access = "read_write"} : () -> !vyre.buf<ui32>
  %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
  "vyre.return"() : () -> ()
  "vyre.barrier"() {ordering = "grid_sync"} : () -> ()
  "vyre.store"(%out, %i, %i) : (!vyre.buf<ui32>, ui32, ui32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()

// A program with no Return gets no flag.
// CHECK-LABEL: name = "untouched"
// CHECK-NOT: vyre.var
"vyre.program"() ({
  %out = "vyre.buffer"() {name = "untouched", access = "read_write"} : () -> !vyre.buf<ui32>
  %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
  "vyre.store"(%out, %i, %i) : (!vyre.buf<ui32>, ui32, ui32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()
