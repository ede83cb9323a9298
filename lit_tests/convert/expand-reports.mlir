// RUN: vyre-opt %s --vyre-expand-reports --cse | FileCheck %s

module {
  module @kernel attributes {vyre.kernel} {
    // CHECK-LABEL: func.func @neighbours
    // CHECK-SAME: (%[[A:.*]]: i1, %[[B:.*]]: i1, %[[I:.*]]: i32, %[[J:.*]]: i32)
    // CHECK: %[[EITHER:.*]] = arith.ori %[[A]], %[[B]]
    // CHECK-NEXT: scf.if %[[EITHER]]
    // CHECK: %[[NUMBER:.*]] = arith.select %[[A]], %c1_i32, %c2_i32
    // CHECK-NEXT: %[[VALUE:.*]] = arith.select %[[A]], %[[I]], %[[J]]
    // CHECK: "vyre.swap_if"({{.*}}, %[[NUMBER]])
    // CHECK: "vyre.write"(%{{.*}}, %c1_i32, %{{.*}}, %[[VALUE]])
    // CHECK-NEXT: "vyre.write"(%{{.*}}, %c2_i32, %{{.*}}, %[[I]])
    // CHECK-NOT: vyre.swap_if
    func.func @neighbours(%a: i1, %b: i1, %i: i32, %j: i32) {
      %status = "vyre.binding"() {buffer = "status", role = "status", bytes = 160} : () -> !vyre.words
      %c1 = arith.constant 1 : i32
      %c2 = arith.constant 2 : i32
      "vyre.report"(%status, %c1, %a, %i) : (!vyre.words, i32, i1, i32) -> ()
      "vyre.report"(%status, %c2, %b, %j, %i) : (!vyre.words, i32, i1, i32, i32) -> ()
      return
    }

    // What follows a barrier may fail because of another thread's fault, which must win.
    // CHECK-LABEL: func.func @apart
    // CHECK: vyre.swap_if
    // CHECK: vyre.sync
    // CHECK: vyre.swap_if
    func.func @apart(%a: i1, %b: i1, %number: i32) {
      %status = "vyre.binding"() {buffer = "status", role = "status", bytes = 160} : () -> !vyre.words
      "vyre.report"(%status, %number, %a) : (!vyre.words, i32, i1) -> ()
      "vyre.sync"() : () -> ()
      "vyre.report"(%status, %number, %b) : (!vyre.words, i32, i1) -> ()
      return
    }
  }
}
