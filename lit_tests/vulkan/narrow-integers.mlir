// RUN: vyre-opt %s --split-input-file --vyre-narrow-integers | FileCheck %s

// A loop carries both words, and the division is a loop of its own.
// CHECK-LABEL: module @without_int64
// CHECK-NOT: i64
// CHECK: scf.for {{.*}} -> (vector<2xi32>)
// CHECK: arith.mului_extended
// CHECK: scf.for {{.*}} -> (vector<2xi32>, vector<2xi32>)
// CHECK-NOT: i64
module attributes {vyre.target = {int64 = false}} {
  module @without_int64 attributes {vyre.kernel} {
    func.func @stage0(%x: i32) -> i32 {
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      %wide = arith.extui %x : i32 to i64
      %power = scf.for %k = %c0 to %x step %c1 iter_args(%so_far = %wide) -> i64 : i32 {
        %next = arith.muli %so_far, %wide : i64
        scf.yield %next : i64
      }
      %quotient = arith.divui %power, %wide : i64
      %low = arith.trunci %quotient : i64 to i32
      return %low : i32
    }
  }
}

// -----

// CHECK-LABEL: module @rounds_in_halves
// CHECK-COUNT-2: arith.sitofp
// CHECK-NOT: arith.uitofp
module {
  module @rounds_in_halves attributes {vyre.kernel} {
    func.func @stage0(%x: i32) -> f32 {
      %y = arith.uitofp %x : i32 to f32
      return %y : f32
    }
  }
}

// -----

// CHECK-LABEL: module @able_device
// CHECK: arith.muli {{.*}} : i64
// CHECK: arith.uitofp %x
module attributes {vyre.target = {rounds_unsigned = true}} {
  module @able_device attributes {vyre.kernel} {
    func.func @stage0(%x: i32, %wide: i64) -> (i64, f32) {
      %square = arith.muli %wide, %wide : i64
      %y = arith.uitofp %x : i32 to f32
      return %square, %y : i64, f32
    }
  }
}
