// RUN: vyre-opt %s --vyre-fold-guards --vyre-drop-idle | FileCheck %s

module {
  module @kernel attributes {vyre.kernel} {
    // Report 1 cannot happen, and report 3 cannot be the first. Report 2 may not have been reached
    // before report 4.
    // CHECK-LABEL: func.func @needless
    // CHECK: arith.cmpi uge
    // CHECK-NEXT: scf.if
    // CHECK-NEXT: "vyre.report"(%status, %c2_i32
    // CHECK-NEXT: }
    // CHECK-NEXT: "vyre.report"(%status, %c4_i32
    func.func @needless(%flag: i1, %limit: i32) attributes {vyre.threads = 64} {
      %status = "vyre.binding"() {buffer = "status", role = "status", bytes = 160} : () -> !vyre.words
      %c1 = arith.constant 1 : i32
      %c2 = arith.constant 2 : i32
      %c3 = arith.constant 3 : i32
      %c4 = arith.constant 4 : i32
      %c64 = arith.constant 64 : i32
      %lane = "vyre.lane"() : () -> i32
      %never = arith.cmpi uge, %lane, %c64 : i32
      %outside = arith.cmpi uge, %lane, %limit : i32
      "vyre.report"(%status, %c1, %never) : (!vyre.words, i32, i1) -> ()
      scf.if %flag {
        "vyre.report"(%status, %c2, %outside) : (!vyre.words, i32, i1) -> ()
        "vyre.report"(%status, %c3, %outside) : (!vyre.words, i32, i1) -> ()
      }
      "vyre.report"(%status, %c4, %outside) : (!vyre.words, i32, i1) -> ()
      return
    }

    // A thread that can only fault is not idle.
    // CHECK-LABEL: func.func @only_faults
    // CHECK-SAME: vyre.threads = 8 :
    // CHECK: vyre.report
    func.func @only_faults() attributes {vyre.threads = 64} {
      %status = "vyre.binding"() {buffer = "status", role = "status", bytes = 160} : () -> !vyre.words
      %c1 = arith.constant 1 : i32
      %c7 = arith.constant 7 : i32
      %lane = "vyre.lane"() : () -> i32
      %last = arith.cmpi eq, %lane, %c7 : i32
      "vyre.report"(%status, %c1, %last, %lane) : (!vyre.words, i32, i1, i32) -> ()
      return
    }
  }
}
