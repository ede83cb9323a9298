// RUN: vyre-opt %s --split-input-file --vyre-expand-collectives --verify-diagnostics | FileCheck %s

// With one rank a reduction does nothing, and a gather copies as much as both buffers hold.
// CHECK: %[[FROM:.*]] = "vyre.buffer"() {{.*}}name = "from"
// CHECK-NEXT: %[[TO:.*]] = "vyre.buffer"
// CHECK-NEXT: vyre.block
// CHECK-NEXT: %[[ID:.*]] = "vyre.invocation_id"
// CHECK-NEXT: %[[I:.*]] = "vyre.let"(%[[ID]])
// CHECK: vyre.min
// CHECK: vyre.if
// CHECK-NEXT: %[[X:.*]] = "vyre.load"(%[[FROM]], %[[I]])
// CHECK-NEXT: "vyre.store"(%[[TO]], %[[I]], %[[X]])
"vyre.program"() ({
  %from = "vyre.buffer"() {name = "from", access = "read_only"} : () -> !vyre.buf<ui32>
  %to = "vyre.buffer"() {name = "to", access = "read_write", binding = 1} : () -> !vyre.buf<ui32>
  "vyre.all_reduce"(%to) {group = 0, op = "sum"} : (!vyre.buf<ui32>) -> ()
  "vyre.all_gather"(%from, %to) {group = 0} : (!vyre.buf<ui32>, !vyre.buf<ui32>) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()

// -----

// CHECK: vyre.ranked
// CHECK: vyre.broadcast
module attributes {vyre.ranked = true} {
  "vyre.program"() ({
    %x = "vyre.buffer"() {name = "x", access = "read_write"} : () -> !vyre.buf<ui32>
    "vyre.broadcast"(%x) {group = 0, root = 2} : (!vyre.buf<ui32>) -> ()
    gpu.yield
  }) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()
}

// -----

"vyre.program"() ({
  %x = "vyre.buffer"() {name = "x", access = "read_write"} : () -> !vyre.buf<ui32>
  // expected-error @+1 {{`broadcast(x, root=2, group=0)` needs more than one rank}}
  "vyre.broadcast"(%x) {group = 0, root = 2} : (!vyre.buf<ui32>) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()
