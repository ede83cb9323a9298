// RUN: vyre-opt %s --split-input-file --vyre-check-loop-limit --canonicalize | FileCheck %s

// CHECK-LABEL: func.func @loops
// CHECK: vyre.sync
// CHECK: %[[STATUS:.*]] = "vyre.binding"() {{.*}}role = "status"
// CHECK: %[[MADE:.*]] = scf.for unsigned %{{.*}} to %[[WANTED:[0-9]+]]
// CHECK: %[[CUT:.*]] = arith.cmpi ult, %[[MADE]], %[[WANTED]]
// CHECK-NEXT: "vyre.write"(%[[STATUS]], %c0_i32, %[[CUT]], %c-1_i32)
// CHECK-LABEL: func.func @straight
// CHECK-NEXT: return
module attributes {vyre.target = {max_trips = 65535}} {
  module @limited attributes {vyre.kernel} {
    func.func @loops(%from: i32, %to: i32, %step: i32) {
      scf.for %k = %from to %to step %step : i32 {
        "vyre.sync"() : () -> ()
      }
      return
    }
    func.func @straight() {
      return
    }
  }
}

// -----

// CHECK-LABEL: module @unlimited
// CHECK-NOT: vyre.binding
module {
  module @unlimited attributes {vyre.kernel} {
    func.func @loops(%from: i32, %to: i32, %step: i32) {
      scf.for %k = %from to %to step %step : i32 {
        "vyre.sync"() : () -> ()
      }
      return
    }
  }
}
