// RUN: vyre-opt %s --vyre-drop-idle | FileCheck %s

// CHECK-LABEL: module @only_the_first_thread_stores
// CHECK: vyre.threads = 1 : i64, vyre.x = {most = 1 : i64}
module @only_the_first_thread_stores attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %c0 = arith.constant 0 : i32
    %c7 = arith.constant 7 : i32
    %c64 = arith.constant 64 : i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %lane = "vyre.lane"() : () -> i32
    %first = arith.muli %group, %c64 : i32
    %id = arith.addi %first, %lane : i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4} : () -> !vyre.words
    %is_first = arith.cmpi eq, %id, %c0 : i32
    "vyre.write"(%y, %c0, %is_first, %c7) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @later_workgroups_store_nothing
// CHECK: vyre.threads = 64 : i64, vyre.x = {most = 16 : i64}
module @later_workgroups_store_nothing attributes {vyre.kernel} {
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

// CHECK-LABEL: module @idle_threads_feed_a_subgroup_sum
// CHECK: vyre.threads = 32 : i64
module @idle_threads_feed_a_subgroup_sum attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 32} {
    %c0 = arith.constant 0 : i32
    %lane = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4} : () -> !vyre.words
    %is_first = arith.cmpi eq, %lane, %c0 : i32
    %sum = "vyre.combine"(%lane) {kind = "add"} : (i32) -> i32
    "vyre.write"(%y, %c0, %is_first, %sum) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// No thread reads an id, but each adds one.
// CHECK-LABEL: module @repeated_atomics_count
// CHECK: vyre.threads = 64 : i64}
module @repeated_atomics_count attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4} : () -> !vyre.words
    %old = "vyre.update"(%y, %c0, %true, %c1) {kind = "add"} : (!vyre.words, i32, i1, i32) -> i32
    return
  }
}
