// RUN: vyre-opt %s --vyre-hoist-checks | FileCheck %s

module {
  module @kernel attributes {vyre.kernel} {
    // CHECK-LABEL: func.func @counter
    // CHECK-SAME: (%[[N:.*]]: i32)
    // CHECK: %[[LENGTH:.*]] = "vyre.extent"
    // CHECK: %[[LAST:.*]] = arith.subi %[[N]], %c1_i32
    // CHECK-NEXT: %[[FITS:.*]] = arith.cmpi ult, %[[LAST]], %[[LENGTH]]
    // CHECK-NEXT: scf.if %[[FITS]]
    // CHECK-NEXT: scf.for
    // CHECK-NEXT: "vyre.write"(%{{.*}}, %{{.*}}, %true,
    // CHECK-NEXT: }
    // CHECK-NEXT: } else {
    // CHECK: vyre.report
    func.func @counter(%n: i32) attributes {vyre.threads = 64} {
      %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 0} : () -> !vyre.words
      %status = "vyre.binding"() {buffer = "status", role = "status", bytes = 160} : () -> !vyre.words
      %length = "vyre.extent"(%x) {unit = 4} : (!vyre.words) -> i32
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      scf.for unsigned %k = %c0 to %n step %c1 : i32 {
        %inside = arith.cmpi ult, %k, %length : i32
        %outside = arith.cmpi uge, %k, %length : i32
        "vyre.report"(%status, %c1, %outside, %k) : (!vyre.words, i32, i1, i32) -> ()
        "vyre.write"(%x, %k, %inside, %k) : (!vyre.words, i32, i1, i32) -> ()
      }
      return
    }

    // A 64-bit index is bounded in 32 bits, if its invariant parts fit there.
    // CHECK-LABEL: func.func @wide
    // CHECK-SAME: (%[[START:.*]]: i64,
    // CHECK: %[[LOW:.*]] = arith.trunci %[[START]]
    // CHECK: %[[WHOLE:.*]] = arith.extui %[[LOW]]
    // CHECK: arith.cmpi eq, %[[WHOLE]], %[[START]]
    // CHECK: scf.if
    // CHECK-NOT: vyre.report
    // CHECK: } else {
    // CHECK: vyre.report
    func.func @wide(%start: i64, %n: i32) attributes {vyre.threads = 64} {
      %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 0} : () -> !vyre.words
      %status = "vyre.binding"() {buffer = "status", role = "status", bytes = 160} : () -> !vyre.words
      %length = "vyre.extent"(%x) {unit = 4} : (!vyre.words) -> i32
      %limit = arith.extui %length : i32 to i64
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      scf.for unsigned %k = %c0 to %n step %c1 : i32 {
        %step = arith.extui %k : i32 to i64
        %index = arith.addi %start, %step : i64
        %low = arith.trunci %index : i64 to i32
        %inside = arith.cmpi ult, %index, %limit : i64
        %outside = arith.cmpi uge, %index, %limit : i64
        "vyre.report"(%status, %c1, %outside, %low) : (!vyre.words, i32, i1, i32) -> ()
        "vyre.write"(%x, %low, %inside, %k) : (!vyre.words, i32, i1, i32) -> ()
      }
      return
    }

    // Nothing bounds an index that is loaded, and threads could disagree on a barrier's version.
    // CHECK-LABEL: func.func @stays
    // CHECK-NOT: scf.if
    func.func @stays(%n: i32, %length: i32) attributes {vyre.threads = 64} {
      %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 64} : () -> !vyre.words
      %status = "vyre.binding"() {buffer = "status", role = "status", bytes = 160} : () -> !vyre.words
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      %c16 = arith.constant 16 : i32
      %true = arith.constant true
      scf.for unsigned %k = %c0 to %c16 step %c1 : i32 {
        %index = "vyre.fetch"(%x, %k, %true) : (!vyre.words, i32, i1) -> i32
        %outside = arith.cmpi uge, %index, %length : i32
        "vyre.report"(%status, %c1, %outside) : (!vyre.words, i32, i1) -> ()
      }
      scf.for unsigned %k = %c0 to %n step %c1 : i32 {
        %outside = arith.cmpi uge, %k, %length : i32
        "vyre.report"(%status, %c1, %outside) : (!vyre.words, i32, i1) -> ()
        "vyre.sync"() : () -> ()
      }
      return
    }
  }
}
