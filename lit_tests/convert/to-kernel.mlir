// RUN: vyre-opt %s --vyre-to-kernel --canonicalize --cse | FileCheck %s

// Accesses are guarded. Floats are flushed, and a NaN is made canonical only when it is stored.
// CHECK-LABEL: module @kernel0
// CHECK-NOT: vyre.faults
// CHECK: %[[X:.*]] = "vyre.binding"() {{.*}}buffer = "x"
// CHECK: %[[COUNT:.*]] = "vyre.extent"(%[[X]])
// CHECK-NEXT: %[[INSIDE:.*]] = arith.cmpi ult, %[[I:.*]], %[[COUNT]]
// CHECK-NEXT: "vyre.read"(%[[X]], %[[I]], %[[INSIDE]])
// CHECK-NEXT: arith.bitcast
// CHECK-NEXT: vyre.flush
// CHECK-NEXT: arith.mulf
// CHECK-NEXT: vyre.flush
// CHECK: arith.cmpf uno
// CHECK: "vyre.write"(%[[X]], %[[I]], %[[INSIDE]],
"vyre.program"() ({
  %x = "vyre.buffer"() {name = "x", access = "read_write"} : () -> !vyre.buf<f32>
  %i = "vyre.local_id"() {axis = 0} : () -> ui32
  %old = "vyre.load"(%x, %i) : (!vyre.buf<f32>, ui32) -> f32
  %new = "vyre.mul"(%old, %old) : (f32, f32) -> f32
  "vyre.store"(%x, %i, %new) : (!vyre.buf<f32>, ui32, f32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()

// A byte shares its word with its neighbours, so it is stored by atomics. What is never written is
// fetched.
// CHECK-LABEL: module @kernel1
// CHECK: vyre.fetch
// CHECK-NOT: vyre.write
// CHECK: "vyre.update"{{.*}}kind = "and"
// CHECK: "vyre.update"{{.*}}kind = "or"
"vyre.program"() ({
  %from = "vyre.buffer"() {name = "from", access = "read_only"} : () -> !vyre.buf<ui8>
  %to = "vyre.buffer"() {name = "to", access = "read_write", binding = 1} : () -> !vyre.buf<ui8>
  %i = "vyre.local_id"() {axis = 0} : () -> ui32
  %byte = "vyre.load"(%from, %i) : (!vyre.buf<ui8>, ui32) -> tensor<1xi8>
  "vyre.store"(%to, %i, %byte) : (!vyre.buf<ui8>, ui32, tensor<1xi8>) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()

// A signed division can fault, and then divides by 1 instead.
// CHECK-LABEL: module @kernel2
// CHECK-SAME: vyre.faults = [{cause = {kinds = "i", template = "signed division of {} by zero"}, deferred = false, fix = "test the divisor", names_thread = false, place = "{{.*}}to-kernel.mlir:{{[0-9:]+}}"},
// CHECK-SAME: template = "{{.*}}by -1"}, deferred = false, fix = "test for that pair"
// CHECK: role = "status"
// CHECK: vyre.report
// CHECK: %[[DIVISOR:.*]] = arith.select %{{.*}}, %c1_i32,
// CHECK-NEXT: arith.divsi %{{.*}}, %[[DIVISOR]]
"vyre.program"() ({
  %x = "vyre.buffer"() {name = "x", access = "read_write"} : () -> !vyre.buf<si32>
  %i = "vyre.local_id"() {axis = 0} : () -> ui32
  %a = "vyre.cast"(%i) {to = si32} : (ui32) -> si32
  %b = "vyre.load"(%x, %i) : (!vyre.buf<si32>, ui32) -> si32
  %q = "vyre.div"(%a, %b) : (si32, si32) -> si32
  "vyre.store"(%x, %i, %q) : (!vyre.buf<si32>, ui32, si32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()

// A loop whose whole body stands under a flag, as with Python's `break`, ends when that is cleared.
// CHECK-LABEL: module @kernel3
// CHECK: scf.while
// CHECK: arith.andi
// CHECK-NEXT: scf.condition
// CHECK-NOT: scf.if
// CHECK: return
"vyre.program"() ({
  %x = "vyre.buffer"() {name = "x", access = "read_write"} : () -> !vyre.buf<ui32>
  %i = "vyre.local_id"() {axis = 0} : () -> ui32
  %n = "vyre.buf_len"(%x) : (!vyre.buf<ui32>) -> ui32
  %true = "vyre.constant"() {value = true} : () -> i1
  %flag = "vyre.var"(%true) {name = "flag"} : (i1) -> !vyre.ref<i1>
  "vyre.loop"(%i, %n) ({
  ^body(%k: ui32):
    %goes_on = "vyre.get"(%flag) : (!vyre.ref<i1>) -> i1
    "vyre.if"(%goes_on) ({
      %old = "vyre.atomic"(%x, %k, %i) {op = "add", ordering = "seq_cst"} : (!vyre.buf<ui32>, ui32, ui32) -> ui32
      %again = "vyre.lt"(%old, %n) : (ui32, ui32) -> i1
      "vyre.assign"(%flag, %again) : (!vyre.ref<i1>, i1) -> ()
      gpu.yield
    }, {}) : (i1) -> ()
    gpu.yield
  }) {name = "k"} : (ui32, ui32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()

// Here the Else may set the flag again, so every trip must run.
// CHECK-LABEL: module @kernel4
// CHECK-NOT: scf.while
// CHECK: scf.for
// CHECK: scf.if
"vyre.program"() ({
  %x = "vyre.buffer"() {name = "x", access = "read_write"} : () -> !vyre.buf<ui32>
  %i = "vyre.local_id"() {axis = 0} : () -> ui32
  %n = "vyre.buf_len"(%x) : (!vyre.buf<ui32>) -> ui32
  %flag = "vyre.var"(%i) {name = "flag"} : (ui32) -> !vyre.ref<ui32>
  "vyre.loop"(%i, %n) ({
  ^body(%k: ui32):
    %goes_on = "vyre.get"(%flag) : (!vyre.ref<ui32>) -> ui32
    "vyre.if"(%goes_on) ({
      "vyre.store"(%x, %k, %i) : (!vyre.buf<ui32>, ui32, ui32) -> ()
      gpu.yield
    }, {
      "vyre.assign"(%flag, %k) : (!vyre.ref<ui32>, ui32) -> ()
      gpu.yield
    }) : (ui32) -> ()
    gpu.yield
  }) {name = "k"} : (ui32, ui32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()

// Every lane must take part in a subgroup op, so an If on which lanes differ becomes a mask.
// CHECK-LABEL: module @kernel5
// CHECK-NOT: scf.if
// CHECK: %[[TAKEN:.*]] = arith.cmpi ne
// CHECK-NEXT: vyre.combine
// CHECK: %[[MASK:.*]] = arith.andi %[[TAKEN]],
// CHECK-NEXT: "vyre.write"(%{{.*}}, %{{.*}}, %[[MASK]],
"vyre.program"() ({
  %x = "vyre.buffer"() {name = "x", access = "read_write"} : () -> !vyre.buf<ui32>
  %i = "vyre.local_id"() {axis = 0} : () -> ui32
  "vyre.if"(%i) ({
    %total = "vyre.subgroup_reduce"(%i) {op = "add"} : (ui32) -> ui32
    "vyre.store"(%x, %i, %total) : (!vyre.buf<ui32>, ui32, ui32) -> ()
    gpu.yield
  }, {}) : (ui32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()

// An If that is uniform in the workgroup stays a branch. Under it, GridSync is a plain barrier.
// CHECK-LABEL: module @kernel6
// CHECK-NOT: vyre.faults
// CHECK: scf.if
// CHECK-NEXT: "vyre.sync"() :
// CHECK: "vyre.sync"() {grid}
"vyre.program"() ({
  %group = "vyre.workgroup_id"() {axis = 0} : () -> ui32
  "vyre.if"(%group) ({
    "vyre.barrier"() {ordering = "grid_sync"} : () -> ()
    gpu.yield
  }, {}) : (ui32) -> ()
  "vyre.barrier"() {ordering = "grid_sync"} : () -> ()
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()
