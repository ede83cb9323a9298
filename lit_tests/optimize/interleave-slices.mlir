// RUN: vyre-opt %s --vyre-interleave-slices | FileCheck %s

// CHECK-LABEL: module @own_slices
// CHECK-SAME: 64 slices of 8 words are interleaved
// CHECK-DAG: %[[LANE:.*]] = "vyre.lane"
// CHECK-DAG: "vyre.shared"() {count = 512 : i64, dirty}
// CHECK: scf.for unsigned %[[K:.*]] = %c0
// CHECK: %[[ROW:.*]] = arith.muli %[[K]], %c64
// CHECK: arith.addi %[[ROW]], %[[LANE]]
// CHECK: arith.addi %[[LANE]], %c448
module @own_slices attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c7 = arith.constant 7 : i32
    %c8 = arith.constant 8 : i32
    %true = arith.constant true
    %lane = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "input", bytes = 256} : () -> !vyre.words
    %tile = "vyre.shared"() {count = 512} : () -> !vyre.words
    %own = arith.muli %lane, %c8 : i32
    scf.for unsigned %k = %c0 to %c8 step %c1 : i32 {
      %place = arith.addi %own, %k : i32
      "vyre.write"(%tile, %place, %true, %k) : (!vyre.words, i32, i1, i32) -> ()
    }
    "vyre.sync"() : () -> ()
    %last = arith.addi %own, %c7 : i32
    %word = "vyre.read"(%tile, %last, %true) : (!vyre.words, i32, i1) -> i32
    "vyre.write"(%y, %lane, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @a_word_keeps_its_zero
// CHECK-SAME: are interleaved
// CHECK: "vyre.shared"() {count = 512 : i64}
module @a_word_keeps_its_zero attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c7 = arith.constant 7 : i32
    %c8 = arith.constant 8 : i32
    %true = arith.constant true
    %lane = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "input", bytes = 256} : () -> !vyre.words
    %tile = "vyre.shared"() {count = 512} : () -> !vyre.words
    %own = arith.muli %lane, %c8 : i32
    scf.for unsigned %k = %c0 to %c7 step %c1 : i32 {
      %place = arith.addi %own, %k : i32
      "vyre.write"(%tile, %place, %true, %k) : (!vyre.words, i32, i1, i32) -> ()
    }
    "vyre.sync"() : () -> ()
    %last = arith.addi %own, %c7 : i32
    %word = "vyre.read"(%tile, %last, %true) : (!vyre.words, i32, i1) -> i32
    "vyre.write"(%y, %lane, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @the_neighbours_word
// CHECK-NOT: are interleaved
// CHECK: arith.muli %{{.*}}, %c8
module @the_neighbours_word attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c8 = arith.constant 8 : i32
    %true = arith.constant true
    %lane = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "input", bytes = 256} : () -> !vyre.words
    %tile = "vyre.shared"() {count = 512} : () -> !vyre.words
    %own = arith.muli %lane, %c8 : i32
    scf.for unsigned %k = %c0 to %c8 step %c1 : i32 {
      %place = arith.addi %own, %k : i32
      "vyre.write"(%tile, %place, %true, %k) : (!vyre.words, i32, i1, i32) -> ()
    }
    "vyre.sync"() : () -> ()
    %last = arith.addi %own, %c8 : i32
    %word = "vyre.read"(%tile, %last, %true) : (!vyre.words, i32, i1) -> i32
    "vyre.write"(%y, %lane, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}
