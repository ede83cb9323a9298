// RUN: vyre-opt %s --vyre-coarsen | FileCheck %s

// An interior thread runs four invocations with no guard. One at the edge runs them one by one.
// CHECK-LABEL: module @element_wise
// CHECK-SAME: 1 by 4 invocations for each thread, in workgroups of 256
// CHECK: scf.if
// CHECK-COUNT-4: "vyre.fetch"({{.*}}, %true)
// CHECK: } else {
// CHECK-COUNT-4: vyre.fetch
module @element_wise attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %c64 = arith.constant 64 : i32
    %c1000000 = arith.constant 1000000 : i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %lane = "vyre.lane"() : () -> i32
    %first = arith.muli %group, %c64 : i32
    %id = arith.addi %first, %lane : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 0} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4000000} : () -> !vyre.words
    %length = "vyre.extent"(%x) {unit = 4} : (!vyre.words) -> i32
    %in_x = arith.cmpi ult, %id, %length : i32
    %in_y = arith.cmpi ult, %id, %c1000000 : i32
    %word = "vyre.fetch"(%x, %id, %in_x) : (!vyre.words, i32, i1) -> i32
    "vyre.write"(%y, %id, %in_y, %word) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @too_few_threads_to_spare
// CHECK: vyre.threads = 256
// CHECK-COUNT-1: vyre.write
// CHECK-NOT: vyre.write
module @too_few_threads_to_spare attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 256, vyre.x = {least = 4, most = 4}} {
    %true = arith.constant true
    %c256 = arith.constant 256 : i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %lane = "vyre.lane"() : () -> i32
    %first = arith.muli %group, %c256 : i32
    %id = arith.addi %first, %lane : i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4096} : () -> !vyre.words
    "vyre.write"(%y, %id, %true, %id) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @invocations_meet_at_one_barrier
// CHECK-SAME: 1 by 4 invocations for each thread, in workgroups of 64
// CHECK-COUNT-4: vyre.write
// CHECK-NEXT: vyre.sync
// CHECK-NOT: vyre.sync
module @invocations_meet_at_one_barrier attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 256, vyre.x = {least = 4096, most = 4096}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c256 = arith.constant 256 : i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %lane = "vyre.lane"() : () -> i32
    %first = arith.muli %group, %c256 : i32
    %id = arith.addi %first, %lane : i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4194304} : () -> !vyre.words
    %tile = "vyre.shared"() {count = 256} : () -> !vyre.words
    "vyre.write"(%tile, %lane, %true, %id) : (!vyre.words, i32, i1, i32) -> ()
    "vyre.sync"() : () -> ()
    %word = "vyre.read"(%tile, %c0, %true) : (!vyre.words, i32, i1) -> i32
    "vyre.write"(%y, %id, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @a_subgroup_sum
// CHECK-SAME: each thread keeps one invocation, because subgroup operations need a thread for each
// CHECK: vyre.threads = 256
module @a_subgroup_sum attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 256, vyre.x = {least = 4096, most = 4096}} {
    %true = arith.constant true
    %c256 = arith.constant 256 : i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %lane = "vyre.lane"() : () -> i32
    %first = arith.muli %group, %c256 : i32
    %id = arith.addi %first, %lane : i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4194304} : () -> !vyre.words
    %sum = "vyre.combine"(%id) {kind = "add"} : (i32) -> i32
    "vyre.write"(%y, %id, %true, %sum) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}
