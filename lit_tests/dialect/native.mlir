// RUN: vyre-opt %s --split-input-file --vyre-simplify --cse | FileCheck %s

// A double may be a NaN, so it need not equal itself.
// CHECK-LABEL: "vyre.program"
// CHECK: %[[D:.*]] = "vyre.bitcast"
// CHECK: "vyre.eq"(%[[D]], %[[D]])
"vyre.program"() ({
  %out = "vyre.buffer"() {name = "out", access = "read_write"} : () -> !vyre.buf<i1>
  %u = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  %n = "vyre.constant"() {value = 0x7FF8000000000000 : f64} : () -> f64
  %d = "vyre.bitcast"(%n) {to = f64} : (f64) -> !vyre.double
  %same = "vyre.eq"(%d, %d) : (!vyre.double, !vyre.double) -> i1
  "vyre.store"(%out, %u, %same) : (!vyre.buf<i1>, ui32, i1) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

// Two local arrays are never merged.
// CHECK-LABEL: "vyre.program"
// CHECK-COUNT-2: "vyre.local"
"vyre.program"() ({
  %out = "vyre.buffer"() {name = "out", access = "read_write"} : () -> !vyre.buf<i1>
  %u = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  %t = "vyre.local"() {name = "t", count = 2} : () -> !vyre.buf<ui32>
  %other = "vyre.local"() {name = "t", count = 2} : () -> !vyre.buf<ui32>
  "vyre.store"(%t, %u, %u) : (!vyre.buf<ui32>, ui32, ui32) -> ()
  %x = "vyre.load"(%other, %u) : (!vyre.buf<ui32>, ui32) -> ui32
  "vyre.store"(%out, %u, %x) : (!vyre.buf<i1>, ui32, ui32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

// A signed division may fault, so it stays although nothing uses it. A function does not.
// CHECK-LABEL: "vyre.program"
// CHECK-NOT: "vyre.atan2"
// CHECK: "vyre.div"
"vyre.program"() ({
  %u = "vyre.grid_size"() {axis = 0} : () -> ui32
  %d = "vyre.convert"(%u) {to = f64} : (ui32) -> !vyre.double
  %x = "vyre.atan2"(%d, %d) : (!vyre.double, !vyre.double) -> !vyre.double
  %n = "vyre.convert"(%d) {to = si64} : (!vyre.double) -> si64
  %q = "vyre.div"(%n, %n) : (si64, si64) -> si64
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()
