// RUN: vyre-opt %s --vyre-split-stages | FileCheck %s

// The thread's id is recomputed. The loaded value is spilled, since its buffer may have changed.
// The first stage does not write the buffer, so its read becomes a fetch.
// CHECK-LABEL: module @two
// CHECK: %[[OLD:.*]] = "vyre.fetch"
// CHECK: %[[SPILL:.*]] = "vyre.binding"() {{.*}}bytes = 256 {{.*}}role = "spill"
// CHECK: "vyre.write"(%[[SPILL]], %{{.*}}, %{{.*}}, %[[OLD]])
// CHECK: func.func @stage1
// CHECK: vyre.lane
// CHECK: role = "spill"
// CHECK: vyre.fetch
// CHECK: vyre.write
module @two attributes {vyre.kernel} {
  func.func @stage0() attributes {vyre.threads = 64} {
    %true = arith.constant true
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 0} : () -> !vyre.words
    %lane = "vyre.lane"() : () -> i32
    %old = "vyre.read"(%x, %lane, %true) : (!vyre.words, i32, i1) -> i32
    "vyre.sync"() {grid} : () -> ()
    "vyre.write"(%x, %lane, %true, %old) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @one
// CHECK-NEXT: func.func
// CHECK-NEXT: vyre.sync
// CHECK-NOT: func.func
module @one attributes {vyre.kernel} {
  func.func @stage0() attributes {vyre.threads = 64} {
    "vyre.sync"() : () -> ()
    return
  }
}
