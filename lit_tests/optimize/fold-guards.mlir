// RUN: vyre-opt %s --vyre-fold-guards | FileCheck %s

// An input is at least as long as it is declared.
// CHECK-LABEL: module @within_the_declared_length
// CHECK-SAME: 2 of 2 guards were not needed
// CHECK: "vyre.fetch"({{.*}}, %true)
// CHECK: "vyre.write"({{.*}}, %true,
module @within_the_declared_length attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %c64 = arith.constant 64 : i32
    %lane = "vyre.lane"() : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 256} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    %length = "vyre.extent"(%x) {unit = 4} : (!vyre.words) -> i32
    %in_x = arith.cmpi ult, %lane, %length : i32
    %in_y = arith.cmpi ult, %lane, %c64 : i32
    %word = "vyre.fetch"(%x, %lane, %in_x) : (!vyre.words, i32, i1) -> i32
    "vyre.write"(%y, %lane, %in_y, %word) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @one_past_the_end
// CHECK-SAME: 0 of 1 guards were not needed
// CHECK: arith.cmpi ult
module @one_past_the_end attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %c1 = arith.constant 1 : i32
    %c64 = arith.constant 64 : i32
    %lane = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    %next = arith.addi %lane, %c1 : i32
    %inside = arith.cmpi ult, %next, %c64 : i32
    "vyre.write"(%y, %next, %inside, %lane) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @implied_by_a_branch
// CHECK-SAME: 1 of 1 guards were not needed
// CHECK-COUNT-1: arith.cmpi
// CHECK-NOT: arith.cmpi
module @implied_by_a_branch attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %c2 = arith.constant 2 : i32
    %c64 = arith.constant 64 : i32
    %c1000 = arith.constant 1000 : i32
    %c2000 = arith.constant 2000 : i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %lane = "vyre.lane"() : () -> i32
    %first = arith.muli %group, %c64 : i32
    %id = arith.addi %first, %lane : i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 8000} : () -> !vyre.words
    %is_busy = arith.cmpi ult, %id, %c1000 : i32
    scf.if %is_busy {
      %twice = arith.muli %id, %c2 : i32
      %inside = arith.cmpi ult, %twice, %c2000 : i32
      "vyre.write"(%y, %twice, %inside, %id) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}

// A small successor says nothing of a word that may be 0xFFFFFFFF.
// CHECK-LABEL: module @a_sum_may_wrap
// CHECK-SAME: 0 of 1 guards were not needed
// CHECK-COUNT-2: arith.cmpi
module @a_sum_may_wrap attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %true = arith.constant true
    %c1 = arith.constant 1 : i32
    %c64 = arith.constant 64 : i32
    %lane = "vyre.lane"() : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 256} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    %word = "vyre.fetch"(%x, %lane, %true) : (!vyre.words, i32, i1) -> i32
    %next = arith.addi %word, %c1 : i32
    %is_small = arith.cmpi ult, %next, %c64 : i32
    scf.if %is_small {
      %inside = arith.cmpi ult, %word, %c64 : i32
      "vyre.write"(%y, %word, %inside, %lane) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}

// Each comparison may hold, but not both.
// CHECK-LABEL: module @a_branch_that_nothing_takes
// CHECK-NOT: scf.if
// CHECK-COUNT-1: "vyre.write"({{.*}}, %c98_i32)
// CHECK-NOT: vyre.write
module @a_branch_that_nothing_takes attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 256} {
    %true = arith.constant true
    %c44 = arith.constant 44 : i32
    %c98 = arith.constant 98 : i32
    %lane = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 1024} : () -> !vyre.words
    %small = arith.cmpi ult, %lane, %c44 : i32
    %large = arith.cmpi uge, %lane, %c98 : i32
    %both = arith.andi %small, %large : i1
    scf.if %both {
      "vyre.write"(%y, %lane, %true, %c44) : (!vyre.words, i32, i1, i32) -> ()
    } else {
      "vyre.write"(%y, %lane, %true, %c98) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}
