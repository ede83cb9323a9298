// RUN: vyre-opt %s --vyre-batch-loads --vyre-prefetch | FileCheck %s

// The first batch is loaded before the loop, and the last iteration loads its own again.
// CHECK-LABEL: module @a_lone_thread
// CHECK-SAME: a loop loads one iteration ahead
// CHECK: vyre.fetch
// CHECK: scf.for
// CHECK: arith.minui
// CHECK: vyre.fetch
module @a_lone_thread attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c31 = arith.constant 31 : i32
    %c4096 = arith.constant 4096 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4} : () -> !vyre.words
    %result = scf.for unsigned %i = %c0 to %c4096 step %c1 iter_args(%hash = %c0) -> (i32) : i32 {
      %word = "vyre.fetch"(%x, %i, %true) : (!vyre.words, i32, i1) -> i32
      %mixed = arith.xori %hash, %word : i32
      %next = arith.muli %mixed, %c31 : i32
      scf.yield %next : i32
    }
    "vyre.write"(%y, %c0, %true, %result) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @other_threads_hide_the_wait
// CHECK-NOT: vyre.fetch
// CHECK: scf.for
// CHECK-NOT: arith.minui
module @other_threads_hide_the_wait attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 256, vyre.x = {least = 4096, most = 4096}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c31 = arith.constant 31 : i32
    %c256 = arith.constant 256 : i32
    %c4096 = arith.constant 4096 : i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %lane = "vyre.lane"() : () -> i32
    %first = arith.muli %group, %c256 : i32
    %id = arith.addi %first, %lane : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4194304} : () -> !vyre.words
    %result = scf.for unsigned %i = %c0 to %c4096 step %c1 iter_args(%hash = %id) -> (i32) : i32 {
      %word = "vyre.fetch"(%x, %i, %true) : (!vyre.words, i32, i1) -> i32
      %mixed = arith.xori %hash, %word : i32
      %next = arith.muli %mixed, %c31 : i32
      scf.yield %next : i32
    }
    "vyre.write"(%y, %id, %true, %result) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}
