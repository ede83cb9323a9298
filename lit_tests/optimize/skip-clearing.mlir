// RUN: vyre-opt %s --vyre-skip-clearing | FileCheck %s

// CHECK-LABEL: module @every_word_is_written
// CHECK-SAME: vyre.overwritten = {{\[\[}}"y", 16]]
module @every_word_is_written attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %c64 = arith.constant 64 : i32
    %c1000 = arith.constant 1000 : i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %lane = "vyre.lane"() : () -> i32
    %first = arith.muli %group, %c64 : i32
    %id = arith.addi %first, %lane : i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4000} : () -> !vyre.words
    %inside = arith.cmpi ult, %id, %c1000 : i32
    "vyre.write"(%y, %id, %inside, %id) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @the_last_word_is_left
// CHECK-NOT: vyre.overwritten
module @the_last_word_is_left attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %c64 = arith.constant 64 : i32
    %c999 = arith.constant 999 : i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %lane = "vyre.lane"() : () -> i32
    %first = arith.muli %group, %c64 : i32
    %id = arith.addi %first, %lane : i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4000} : () -> !vyre.words
    %inside = arith.cmpi ult, %id, %c999 : i32
    "vyre.write"(%y, %id, %inside, %id) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @a_tile_is_filled_first
// CHECK: "vyre.shared"() {count = 64 : i64, dirty}
module @a_tile_is_filled_first attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %true = arith.constant true
    %lane = "vyre.lane"() : () -> i32
    %tile = "vyre.shared"() {count = 64} : () -> !vyre.words
    "vyre.write"(%tile, %lane, %true, %lane) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @a_tile_is_read_first
// CHECK-NOT: dirty
module @a_tile_is_read_first attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %true = arith.constant true
    %lane = "vyre.lane"() : () -> i32
    %tile = "vyre.shared"() {count = 64} : () -> !vyre.words
    %old = "vyre.read"(%tile, %lane, %true) : (!vyre.words, i32, i1) -> i32
    "vyre.write"(%tile, %lane, %true, %old) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}
