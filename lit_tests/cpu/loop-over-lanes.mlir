// RUN: vyre-opt %s --vyre-loop-over-lanes --canonicalize | FileCheck %s

module {
  module @kernel attributes {vyre.kernel} {
    // A uniform value stays outside, an index is computed again, and a loaded value is spilled.
    // CHECK-LABEL: func.func @across_a_barrier
    // CHECK: %[[SLOT:.*]] = "vyre.shared"() {count = 64 : i64, dirty}
    // CHECK: %[[BASE:.*]] = arith.muli
    // CHECK-NEXT: scf.for unsigned %[[LANE:.*]] = %c0_i32 to %c64_i32
    // CHECK-NEXT: arith.addi %[[BASE]], %[[LANE]]
    // CHECK-NEXT: %[[WORD:.*]] = "vyre.read"
    // CHECK-NEXT: "vyre.write"(%[[SLOT]], %[[LANE]], %true, %[[WORD]])
    // CHECK-NEXT: } {vyre.lane_loop}
    // CHECK-NEXT: scf.for unsigned %[[LANE:.*]] = %c0_i32 to %c64_i32
    // CHECK-NEXT: arith.addi %[[BASE]], %[[LANE]]
    // CHECK: "vyre.read"(%[[SLOT]], %[[LANE]], %true)
    // CHECK-NOT: vyre.sync
    func.func @across_a_barrier() attributes {vyre.threads = 64} {
      %true = arith.constant true
      %c64 = arith.constant 64 : i32
      %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 0} : () -> !vyre.words
      %lane = "vyre.lane"() : () -> i32
      %group = "vyre.group"() {axis = 0} : () -> i32
      %base = arith.muli %group, %c64 : i32
      %id = arith.addi %base, %lane : i32
      %word = "vyre.read"(%x, %id, %true) : (!vyre.words, i32, i1) -> i32
      "vyre.sync"() : () -> ()
      %other = arith.xori %id, %c64 : i32
      "vyre.write"(%x, %other, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
      return
    }

    // The loop goes on carrying the value that all threads share. The other moves to memory.
    // CHECK-LABEL: func.func @loop_around_a_barrier
    // CHECK: scf.for %{{.*}} iter_args(%[[STRIDE:[a-z0-9]*]] = %c1_i32) -> (i32)
    // CHECK: } {vyre.lane_loop}
    // CHECK: %[[NEXT:.*]] = arith.addi %[[STRIDE]], %[[STRIDE]]
    // CHECK: } {vyre.lane_loop}
    // CHECK-NEXT: scf.yield %[[NEXT]]
    func.func @loop_around_a_barrier() attributes {vyre.threads = 8} {
      %true = arith.constant true
      %c1 = arith.constant 1 : i32
      %c4 = arith.constant 4 : i32
      %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 0} : () -> !vyre.words
      %lane = "vyre.lane"() : () -> i32
      %last:2 = scf.for %i = %c1 to %c4 step %c1
          iter_args(%stride = %c1, %sum = %lane) -> (i32, i32) : i32 {
        "vyre.write"(%x, %lane, %true, %sum) : (!vyre.words, i32, i1, i32) -> ()
        "vyre.sync"() : () -> ()
        %word = "vyre.read"(%x, %stride, %true) : (!vyre.words, i32, i1) -> i32
        %double = arith.addi %stride, %stride : i32
        scf.yield %double, %word : i32, i32
      }
      return
    }

    // What an outer loop carries for each thread is still per thread in an inner one.
    // CHECK-LABEL: func.func @nested_loops_around_a_barrier
    // CHECK: scf.for %
    // CHECK: scf.for %
    // CHECK-NEXT: scf.for unsigned %[[LANE:.*]] = %c0_i32 to %c8_i32
    // CHECK-NEXT: %[[MINE:.*]] = "vyre.read"(%{{.*}}, %[[LANE]], %true)
    // CHECK-NEXT: arith.muli %[[MINE]]
    func.func @nested_loops_around_a_barrier() attributes {vyre.threads = 8} {
      %true = arith.constant true
      %c1 = arith.constant 1 : i32
      %c4 = arith.constant 4 : i32
      %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 0} : () -> !vyre.words
      %lane = "vyre.lane"() : () -> i32
      %last = scf.for %i = %c1 to %c4 step %c1 iter_args(%mine = %lane) -> i32 : i32 {
        scf.for %j = %c1 to %c4 step %c1 : i32 {
          %product = arith.muli %mine, %j : i32
          "vyre.write"(%x, %lane, %true, %product) : (!vyre.words, i32, i1, i32) -> ()
          "vyre.sync"() : () -> ()
        }
        %word = "vyre.read"(%x, %i, %true) : (!vyre.words, i32, i1) -> i32
        scf.yield %word : i32
      }
      return
    }

    // CHECK-LABEL: func.func @only_clean_memory_is_cleared
    // CHECK: %[[CLEAN:.*]] = "vyre.shared"() {count = 5 : i64, dirty}
    // CHECK-NEXT: scf.for unsigned %[[N:.*]] = %c0_i32 to %c5_i32
    // CHECK-NEXT: "vyre.write"(%[[CLEAN]], %[[N]], %true, %c0_i32)
    // CHECK-NEXT: } {vyre.lane_loop}
    // CHECK-NEXT: "vyre.shared"() {count = 7 : i64, dirty}
    // CHECK-NEXT: scf.for unsigned %{{.*}} = %c0_i32 to %c2_i32
    func.func @only_clean_memory_is_cleared() attributes {vyre.threads = 2} {
      %true = arith.constant true
      %clean = "vyre.shared"() {count = 5} : () -> !vyre.words
      %dirty = "vyre.shared"() {count = 7, dirty} : () -> !vyre.words
      %lane = "vyre.lane"() : () -> i32
      %word = "vyre.read"(%clean, %lane, %true) : (!vyre.words, i32, i1) -> i32
      "vyre.write"(%dirty, %lane, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
      return
    }
  }
}
