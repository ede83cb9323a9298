// RUN: vyre-opt %s --vyre-loop-over-iterations | FileCheck %s

module {
  module @kernel attributes {vyre.kernel} {
    // CHECK-LABEL: func.func @independent
    // CHECK: %[[SLOT:.*]] = "vyre.shared"() {count = 64 : i64, dirty}
    // CHECK: "vyre.write"(%[[SLOT]],
    // CHECK: } {vyre.lane_loop}
    // CHECK: scf.for unsigned {{.*}} iter_args(%[[SUM:[a-z0-9]*]] =
    // CHECK: %[[END:.*]] = "vyre.read"(%[[SLOT]],
    // CHECK: arith.addi %[[SUM]], %[[END]]
    func.func @independent() attributes {vyre.threads = 1} {
      %true = arith.constant true
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      %c256 = arith.constant 256 : i32
      %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 4096} : () -> !vyre.words
      %total = scf.for unsigned %i = %c0 to %c256 step %c1 iter_args(%sum = %c0) -> i32 : i32 {
        %end = scf.for unsigned %k = %c0 to %c256 step %c1 iter_args(%at = %i) -> i32 : i32 {
          %next = "vyre.read"(%x, %at, %true) : (!vyre.words, i32, i1) -> i32
          scf.yield %next : i32
        }
        %more = arith.addi %sum, %end : i32
        scf.yield %more : i32
      }
      return
    }

    // CHECK-LABEL: func.func @carried
    // CHECK-NOT: vyre.lane_loop
    func.func @carried() attributes {vyre.threads = 1} {
      %true = arith.constant true
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      %c256 = arith.constant 256 : i32
      %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 4096} : () -> !vyre.words
      %total = scf.for unsigned %i = %c0 to %c256 step %c1 iter_args(%sum = %c0) -> i32 : i32 {
        %end = scf.for unsigned %k = %c0 to %c256 step %c1 iter_args(%at = %sum) -> i32 : i32 {
          %next = "vyre.read"(%x, %at, %true) : (!vyre.words, i32, i1) -> i32
          scf.yield %next : i32
        }
        %more = arith.addi %sum, %end : i32
        scf.yield %more : i32
      }
      return
    }

    // CHECK-LABEL: func.func @overwritten
    // CHECK-NOT: vyre.lane_loop
    func.func @overwritten() attributes {vyre.threads = 1} {
      %true = arith.constant true
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      %c256 = arith.constant 256 : i32
      %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 4096} : () -> !vyre.words
      %total = scf.for unsigned %i = %c0 to %c256 step %c1 iter_args(%sum = %c0) -> i32 : i32 {
        %end = scf.for unsigned %k = %c0 to %c256 step %c1 iter_args(%at = %i) -> i32 : i32 {
          %next = "vyre.read"(%x, %at, %true) : (!vyre.words, i32, i1) -> i32
          scf.yield %next : i32
        }
        "vyre.write"(%x, %i, %true, %end) : (!vyre.words, i32, i1, i32) -> ()
        %more = arith.addi %sum, %end : i32
        scf.yield %more : i32
      }
      return
    }
  }
}
