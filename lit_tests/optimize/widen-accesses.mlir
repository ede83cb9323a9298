// RUN: vyre-opt %s --vyre-widen-accesses | FileCheck %s

// CHECK-LABEL: module @an_aligned_quad
// CHECK-SAME: 8 accesses became 2 of 128 bits
// CHECK: "vyre.fetch"{{.*}} -> vector<4xi32>
// CHECK-NOT: vyre.fetch
// CHECK: "vyre.write"{{.*}} vector<4xi32>) -> ()
// CHECK-NOT: vyre.write
module @an_aligned_quad attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c1 = arith.constant 1 : i32
    %c2 = arith.constant 2 : i32
    %c3 = arith.constant 3 : i32
    %c4 = arith.constant 4 : i32
    %lane = "vyre.lane"() : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 1024} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 1024} : () -> !vyre.words
    %i0 = arith.muli %lane, %c4 : i32
    %i1 = arith.addi %i0, %c1 : i32
    %i2 = arith.addi %i0, %c2 : i32
    %i3 = arith.addi %i0, %c3 : i32
    %w0 = "vyre.fetch"(%x, %i0, %true) : (!vyre.words, i32, i1) -> i32
    %w1 = "vyre.fetch"(%x, %i1, %true) : (!vyre.words, i32, i1) -> i32
    %w2 = "vyre.fetch"(%x, %i2, %true) : (!vyre.words, i32, i1) -> i32
    %w3 = "vyre.fetch"(%x, %i3, %true) : (!vyre.words, i32, i1) -> i32
    "vyre.write"(%y, %i0, %true, %w3) : (!vyre.words, i32, i1, i32) -> ()
    "vyre.write"(%y, %i1, %true, %w2) : (!vyre.words, i32, i1, i32) -> ()
    "vyre.write"(%y, %i2, %true, %w1) : (!vyre.words, i32, i1, i32) -> ()
    "vyre.write"(%y, %i3, %true, %w0) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @unaligned_loads
// CHECK-NOT: vector
module @unaligned_loads attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c1 = arith.constant 1 : i32
    %c2 = arith.constant 2 : i32
    %lane = "vyre.lane"() : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 1024} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    %i0 = arith.muli %lane, %c2 : i32
    %i1 = arith.addi %i0, %c1 : i32
    %w0 = "vyre.fetch"(%x, %i0, %true) : (!vyre.words, i32, i1) -> i32
    %w1 = "vyre.fetch"(%x, %i1, %true) : (!vyre.words, i32, i1) -> i32
    %sum = arith.addi %w0, %w1 : i32
    "vyre.write"(%y, %lane, %true, %sum) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// A wide store would overwrite the fourth word.
// CHECK-LABEL: module @three_stores_of_a_quad
// CHECK-NOT: vector
module @three_stores_of_a_quad attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c1 = arith.constant 1 : i32
    %c2 = arith.constant 2 : i32
    %c4 = arith.constant 4 : i32
    %lane = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 1024} : () -> !vyre.words
    %i0 = arith.muli %lane, %c4 : i32
    %i1 = arith.addi %i0, %c1 : i32
    %i2 = arith.addi %i0, %c2 : i32
    "vyre.write"(%y, %i0, %true, %lane) : (!vyre.words, i32, i1, i32) -> ()
    "vyre.write"(%y, %i1, %true, %lane) : (!vyre.words, i32, i1, i32) -> ()
    "vyre.write"(%y, %i2, %true, %lane) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}
