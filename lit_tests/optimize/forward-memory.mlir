// RUN: vyre-opt %s --vyre-forward-memory | FileCheck %s

// CHECK-LABEL: module @a_word_just_stored
// CHECK-NOT: vyre.read
// CHECK-COUNT-1: vyre.write
// CHECK-NOT: vyre.write
module @a_word_just_stored attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c7 = arith.constant 7 : i32
    %lane = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    "vyre.write"(%y, %lane, %true, %c7) : (!vyre.words, i32, i1, i32) -> ()
    %word = "vyre.read"(%y, %lane, %true) : (!vyre.words, i32, i1) -> i32
    %more = arith.addi %word, %lane : i32
    "vyre.write"(%y, %lane, %true, %more) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @a_store_between_may_overlap
// CHECK-COUNT-2: vyre.write
// CHECK: vyre.read
module @a_store_between_may_overlap attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c5 = arith.constant 5 : i32
    %c6 = arith.constant 6 : i32
    %c7 = arith.constant 7 : i32
    %c8 = arith.constant 8 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 4} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    %anywhere = "vyre.fetch"(%x, %c0, %true) : (!vyre.words, i32, i1) -> i32
    "vyre.write"(%y, %c5, %true, %c7) : (!vyre.words, i32, i1, i32) -> ()
    "vyre.write"(%y, %anywhere, %true, %c8) : (!vyre.words, i32, i1, i32) -> ()
    %word = "vyre.read"(%y, %c5, %true) : (!vyre.words, i32, i1) -> i32
    "vyre.write"(%y, %c6, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @another_thread_may_write_at_a_barrier
// CHECK: vyre.sync
// CHECK: vyre.read
module @another_thread_may_write_at_a_barrier attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c7 = arith.constant 7 : i32
    %c63 = arith.constant 63 : i32
    %lane = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    %tile = "vyre.shared"() {count = 64} : () -> !vyre.words
    %mirror = arith.subi %c63, %lane : i32
    "vyre.write"(%tile, %lane, %true, %c7) : (!vyre.words, i32, i1, i32) -> ()
    "vyre.sync"() : () -> ()
    "vyre.write"(%tile, %mirror, %true, %lane) : (!vyre.words, i32, i1, i32) -> ()
    "vyre.sync"() : () -> ()
    %word = "vyre.read"(%tile, %lane, %true) : (!vyre.words, i32, i1) -> i32
    "vyre.write"(%y, %lane, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @barriers_at_the_ends
// CHECK-NOT: vyre.sync
module @barriers_at_the_ends attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %lane = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    "vyre.sync"() : () -> ()
    "vyre.write"(%y, %lane, %true, %lane) : (!vyre.words, i32, i1, i32) -> ()
    "vyre.sync"() : () -> ()
    return
  }
}
