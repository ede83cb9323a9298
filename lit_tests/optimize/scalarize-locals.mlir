// RUN: vyre-opt %s --vyre-scalarize-locals | FileCheck %s

// The inner loop's bound is known once the outer one is unrolled.
// CHECK-LABEL: module @a_triangular_nest
// CHECK-SAME: 1 local arrays became variables
// CHECK-NOT: vyre.private
// CHECK-NOT: scf.for
// CHECK: %[[LANE:.*]] = "vyre.lane"
// CHECK: "vyre.write"(%{{.*}}, %[[LANE]], %true, %[[LANE]])
module @a_triangular_nest attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c3 = arith.constant 3 : i32
    %lane = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    %own = "vyre.private"() {count = 3} : () -> !vyre.words
    scf.for unsigned %i = %c0 to %c3 step %c1 : i32 {
      scf.for unsigned %j = %c0 to %i step %c1 : i32 {
        "vyre.write"(%own, %j, %true, %lane) : (!vyre.words, i32, i1, i32) -> ()
      }
    }
    %kept = "vyre.read"(%own, %c1, %true) : (!vyre.words, i32, i1) -> i32
    "vyre.write"(%y, %lane, %true, %kept) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @an_index_that_only_the_run_knows
// CHECK: vyre.private
// CHECK: scf.for
module @an_index_that_only_the_run_knows attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 3} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c3 = arith.constant 3 : i32
    %lane = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 12} : () -> !vyre.words
    %own = "vyre.private"() {count = 3} : () -> !vyre.words
    scf.for unsigned %i = %c0 to %c3 step %c1 : i32 {
      "vyre.write"(%own, %i, %true, %i) : (!vyre.words, i32, i1, i32) -> ()
    }
    %kept = "vyre.read"(%own, %lane, %true) : (!vyre.words, i32, i1) -> i32
    "vyre.write"(%y, %lane, %true, %kept) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}
