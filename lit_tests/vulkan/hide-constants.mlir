// RUN: vyre-opt %s --split-input-file --vyre-hide-constants | FileCheck %s

// CHECK-LABEL: module @factor
// CHECK: "vyre.grid"
// CHECK: %[[BITS:.*]] = arith.ori
// CHECK: %[[FACTOR:.*]] = arith.bitcast %[[BITS]]
// CHECK: math.fma %arg0, %[[FACTOR]], %arg0
module {
  module @factor attributes {vyre.kernel} {
    func.func @stage0(%x: f32) -> f32 {
      %tenth = arith.constant 0.1 : f32
      %y = math.fma %x, %tenth, %x : f32
      return %y : f32
    }
  }
}

// -----

// Four times a word loses two bits, which is no test of a float.
// CHECK-LABEL: module @magnitude
// CHECK: %[[TWICE:.*]] = arith.addi
// CHECK: %[[FOURFOLD:.*]] = arith.muli
// CHECK: %[[HIDDEN:.*]] = arith.ori %[[TWICE]]
// CHECK: arith.cmpi eq, %[[HIDDEN]], %[[FOURFOLD]]
module {
  module @magnitude attributes {vyre.kernel} {
    func.func @stage0(%x: i32) -> i1 {
      %four = arith.constant 4 : i32
      %twice = arith.addi %x, %x : i32
      %fourfold = arith.muli %x, %four : i32
      %same = arith.cmpi eq, %twice, %fourfold : i32
      return %same : i1
    }
  }
}

// -----

// CHECK-LABEL: module @sound_driver
// CHECK-NOT: vyre.grid
// CHECK: math.fma %arg0, %arg0, %arg0
module attributes {vyre.target = {folds_soundly = true}} {
  module @sound_driver attributes {vyre.kernel} {
    func.func @stage0(%x: f32) -> f32 {
      %y = math.fma %x, %x, %x : f32
      return %y : f32
    }
  }
}
