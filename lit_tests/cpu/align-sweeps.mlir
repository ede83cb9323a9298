// RUN: vyre-opt %s --vyre-align-sweeps | FileCheck %s

module {
  module @kernel attributes {vyre.kernel} {
    // CHECK-LABEL: func.func @sweep
    // CHECK: "vyre.write"
    // CHECK-NEXT: "vyre.sync"
    func.func @sweep() attributes {vyre.threads = 64} {
      %true = arith.constant true
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      %c64 = arith.constant 64 : i32
      %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 16384} : () -> !vyre.words
      %lane = "vyre.lane"() : () -> i32
      scf.for unsigned %i = %c0 to %c64 step %c1 : i32 {
        %start = arith.muli %i, %c64 : i32
        %at = arith.addi %start, %lane : i32
        "vyre.write"(%y, %at, %true, %i) : (!vyre.words, i32, i1, i32) -> ()
      }
      return
    }

    // CHECK-LABEL: func.func @a_long_sum
    // CHECK: vyre.sync
    func.func @a_long_sum() attributes {vyre.threads = 64} {
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      %stride = arith.constant 64 : i32
      %trips = arith.constant 100000 : i32
      %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 0} : () -> !vyre.words
      %length = "vyre.extent"(%x) {unit = 4} : (!vyre.words) -> i32
      %lane = "vyre.lane"() : () -> i32
      %total = scf.for unsigned %i = %c0 to %trips step %c1 iter_args(%sum = %c0) -> (i32) : i32 {
        %start = arith.muli %i, %stride : i32
        %at = arith.addi %start, %lane : i32
        %exists = arith.cmpi ult, %at, %length : i32
        %word = "vyre.fetch"(%x, %at, %exists) : (!vyre.words, i32, i1) -> i32
        %next = arith.addi %sum, %word : i32
        scf.yield %next : i32
      }
      return
    }

    // In the cache, the sums are better off in registers.
    // CHECK-LABEL: func.func @a_short_sum
    // CHECK-NOT: vyre.sync
    func.func @a_short_sum() attributes {vyre.threads = 64} {
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      %stride = arith.constant 64 : i32
      %trips = arith.constant 100 : i32
      %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 0} : () -> !vyre.words
      %length = "vyre.extent"(%x) {unit = 4} : (!vyre.words) -> i32
      %lane = "vyre.lane"() : () -> i32
      %total = scf.for unsigned %i = %c0 to %trips step %c1 iter_args(%sum = %c0) -> (i32) : i32 {
        %start = arith.muli %i, %stride : i32
        %at = arith.addi %start, %lane : i32
        %exists = arith.cmpi ult, %at, %length : i32
        %word = "vyre.fetch"(%x, %at, %exists) : (!vyre.words, i32, i1) -> i32
        %next = arith.addi %sum, %word : i32
        scf.yield %next : i32
      }
      return
    }

    // Each thread already reads its own row in order.
    // CHECK-LABEL: func.func @a_row_for_each_thread
    // CHECK-NOT: vyre.sync
    func.func @a_row_for_each_thread() attributes {vyre.threads = 64} {
      %true = arith.constant true
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      %c64 = arith.constant 64 : i32
      %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 16384} : () -> !vyre.words
      %lane = "vyre.lane"() : () -> i32
      scf.for unsigned %i = %c0 to %c64 step %c1 : i32 {
        %start = arith.muli %lane, %c64 : i32
        %at = arith.addi %start, %i : i32
        "vyre.write"(%y, %at, %true, %i) : (!vyre.words, i32, i1, i32) -> ()
      }
      return
    }

    // CHECK-LABEL: func.func @unequal_trips
    // CHECK-NOT: vyre.sync
    func.func @unequal_trips() attributes {vyre.threads = 64} {
      %true = arith.constant true
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      %c64 = arith.constant 64 : i32
      %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 16384} : () -> !vyre.words
      %lane = "vyre.lane"() : () -> i32
      scf.for unsigned %i = %c0 to %lane step %c1 : i32 {
        %start = arith.muli %i, %c64 : i32
        %at = arith.addi %start, %lane : i32
        "vyre.write"(%y, %at, %true, %i) : (!vyre.words, i32, i1, i32) -> ()
      }
      return
    }

    // CHECK-LABEL: func.func @only_some_threads
    // CHECK-NOT: vyre.sync
    func.func @only_some_threads() attributes {vyre.threads = 64} {
      %true = arith.constant true
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      %c64 = arith.constant 64 : i32
      %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 16384} : () -> !vyre.words
      %lane = "vyre.lane"() : () -> i32
      %some = arith.cmpi ult, %lane, %c1 : i32
      scf.if %some {
        scf.for unsigned %i = %c0 to %c64 step %c1 : i32 {
          %start = arith.muli %i, %c64 : i32
          %at = arith.addi %start, %lane : i32
          "vyre.write"(%y, %at, %true, %i) : (!vyre.words, i32, i1, i32) -> ()
        }
      }
      return
    }
  }
}
