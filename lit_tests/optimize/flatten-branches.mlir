// RUN: vyre-opt %s --vyre-flatten-branches | FileCheck %s

// CHECK-LABEL: module @a_short_branch
// CHECK-NOT: scf.if
// CHECK: %[[IS_LOW:.*]] = arith.cmpi ult
// CHECK-NOT: scf.if
// CHECK: "vyre.fetch"({{.*}}, %[[IS_LOW]])
// CHECK: "vyre.write"({{.*}}, %[[IS_LOW]],
module @a_short_branch attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %true = arith.constant true
    %c32 = arith.constant 32 : i32
    %lane = "vyre.lane"() : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 256} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    %is_low = arith.cmpi ult, %lane, %c32 : i32
    scf.if %is_low {
      %word = "vyre.fetch"(%x, %lane, %true) : (!vyre.words, i32, i1) -> i32
      "vyre.write"(%y, %lane, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}

// The branch keeps the divisor from being zero.
// CHECK-LABEL: module @a_guarded_division
// CHECK: scf.if
// CHECK: arith.divui
module @a_guarded_division attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c64 = arith.constant 64 : i32
    %lane = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    %is_positive = arith.cmpi ult, %c0, %lane : i32
    scf.if %is_positive {
      %quotient = arith.divui %c64, %lane : i32
      "vyre.write"(%y, %lane, %true, %quotient) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}
