// RUN: vyre-opt %s --vyre-batch-loads --vyre-prefetch | FileCheck %s

// The first batch is loaded before the loop, and the last iteration loads nothing.
// CHECK-LABEL: module @a_lone_thread
// CHECK-SAME: a loop loads one iteration ahead
// CHECK-COUNT-8: vyre.fetch
// CHECK: scf.for unsigned %[[BATCH:.*]] = %c0_i32 to %[[STOP:.*]] step
// CHECK-NEXT: %[[NEXT:.*]] = arith.addi %[[BATCH]], %c1_i32
// CHECK-NEXT: %[[EXISTS:.*]] = arith.cmpi ult, %[[NEXT]], %[[STOP]]
// CHECK-NEXT: scf.if %[[EXISTS]]
// CHECK-COUNT-8: vyre.fetch
// CHECK: } else {
// CHECK-NOT: vyre.fetch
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
// CHECK-NOT: scf.if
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

// The next chunk's load goes behind the barrier, where the work on this chunk hides it.
// CHECK-LABEL: module @a_loop_that_fills_workgroup_memory
// CHECK: %[[FIRST:.*]] = "vyre.fetch"
// CHECK: scf.for {{.*}} iter_args(%[[WORD:.*]] = %[[FIRST]])
// CHECK-NEXT: "vyre.write"({{.*}}, %[[WORD]])
// CHECK-NEXT: vyre.sync
// CHECK: vyre.fetch
// CHECK: vyre.read
module @a_loop_that_fills_workgroup_memory attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c64 = arith.constant 64 : i32
    %lane = "vyre.lane"() : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 256} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    %tile = "vyre.shared"() {count = 64} : () -> !vyre.words
    scf.for unsigned %chunk = %c0 to %c64 step %c1 : i32 {
      %word = "vyre.fetch"(%x, %chunk, %true) : (!vyre.words, i32, i1) -> i32
      "vyre.write"(%tile, %lane, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
      "vyre.sync"() : () -> ()
      %first = "vyre.read"(%tile, %c0, %true) : (!vyre.words, i32, i1) -> i32
      "vyre.write"(%y, %lane, %true, %first) : (!vyre.words, i32, i1, i32) -> ()
      "vyre.sync"() : () -> ()
    } {vyre.load_ahead}
    return
  }
}
