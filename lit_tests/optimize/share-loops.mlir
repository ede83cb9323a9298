// RUN: vyre-opt %s --vyre-share-loops | FileCheck %s

// CHECK-LABEL: module @edges_of_a_vertex
// CHECK-SAME: 4 threads share each invocation's loop
// CHECK: times = 4
module @edges_of_a_vertex attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 16, most = 16}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c64 = arith.constant 64 : i32
    %c1023 = arith.constant 1023 : i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %lane = "vyre.lane"() : () -> i32
    %first = arith.muli %group, %c64 : i32
    %id = arith.addi %first, %lane : i32
    %degrees = "vyre.binding"() {buffer = "degrees", role = "input", bytes = 4096} : () -> !vyre.words
    %marks = "vyre.binding"() {buffer = "marks", role = "output", bytes = 4096} : () -> !vyre.words
    %degree = "vyre.fetch"(%degrees, %id, %true) : (!vyre.words, i32, i1) -> i32
    scf.for unsigned %edge = %c0 to %degree step %c1 : i32 {
      %target = arith.andi %edge, %c1023 : i32
      %old = "vyre.update"(%marks, %target, %true, %c1) {kind = "or"} : (!vyre.words, i32, i1, i32) -> i32
    }
    return
  }
}

// The last store must win, so the iterations keep their order.
// CHECK-LABEL: module @plain_stores
// CHECK-NOT: times
module @plain_stores attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 16, most = 16}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c64 = arith.constant 64 : i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %lane = "vyre.lane"() : () -> i32
    %first = arith.muli %group, %c64 : i32
    %id = arith.addi %first, %lane : i32
    %degrees = "vyre.binding"() {buffer = "degrees", role = "input", bytes = 4096} : () -> !vyre.words
    %marks = "vyre.binding"() {buffer = "marks", role = "output", bytes = 4096} : () -> !vyre.words
    %degree = "vyre.fetch"(%degrees, %id, %true) : (!vyre.words, i32, i1) -> i32
    scf.for unsigned %edge = %c0 to %degree step %c1 : i32 {
      "vyre.write"(%marks, %id, %true, %edge) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}
