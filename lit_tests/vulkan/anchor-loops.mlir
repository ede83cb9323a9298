// RUN: vyre-opt %s --vyre-anchor-loops --canonicalize | FileCheck %s

module {
  module @kernel attributes {vyre.kernel} {
    // The store goes to the last storage buffer that was written, and is as wide as that write.
    // CHECK-LABEL: func.func @stores
    // CHECK: %[[ZEROS:.*]] = arith.constant dense<0> : vector<4xi32>
    // CHECK: %[[GRID:.*]] = "vyre.grid"
    // CHECK-NEXT: %[[EMPTY:.*]] = arith.cmpi eq, %[[GRID]], %c0_i32
    // CHECK: %[[Y:.*]] = "vyre.binding"() {buffer = "y"
    // CHECK: scf.for
    // CHECK: {{^ *[}]$}}
    // CHECK-NEXT: "vyre.write"(%[[Y]], %c0_i32, %[[EMPTY]], %[[ZEROS]])
    // CHECK-NEXT: return
    func.func @stores(%from: i32, %to: i32, %step: i32, %mask: i1, %quad: vector<4xi32>) {
      %x = "vyre.binding"() {buffer = "x", role = "output", bytes = 512} : () -> !vyre.words
      %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 512} : () -> !vyre.words
      %tile = "vyre.shared"() {count = 64} : () -> !vyre.words
      scf.for %k = %from to %to step %step : i32 {
        "vyre.write"(%x, %k, %mask, %k) : (!vyre.words, i32, i1, i32) -> ()
        "vyre.write"(%y, %k, %mask, %quad) : (!vyre.words, i32, i1, vector<4xi32>) -> ()
        "vyre.write"(%tile, %k, %mask, %k) : (!vyre.words, i32, i1, i32) -> ()
      }
      return
    }

    // A driver may remove a store to workgroup memory, so the status buffer serves instead.
    // CHECK-LABEL: func.func @only_workgroup_memory
    // CHECK: scf.for
    // CHECK: %[[STATUS:.*]] = "vyre.binding"() {{.*}}role = "status"
    // CHECK: "vyre.write"(%[[STATUS]], %c0_i32, %{{.*}}, %c0_i32)
    func.func @only_workgroup_memory(%from: i32, %to: i32, %step: i32, %mask: i1) {
      %tile = "vyre.shared"() {count = 64} : () -> !vyre.words
      scf.for %k = %from to %to step %step : i32 {
        "vyre.write"(%tile, %k, %mask, %k) : (!vyre.words, i32, i1, i32) -> ()
      }
      return
    }

    // CHECK-LABEL: func.func @no_loop
    // CHECK-NEXT: return
    func.func @no_loop() {
      return
    }
  }
}
