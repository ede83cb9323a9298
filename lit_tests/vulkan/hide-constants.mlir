// RUN: vyre-opt %s --split-input-file --vyre-hide-constants | FileCheck %s

// CHECK-LABEL: module @factor
// CHECK-COUNT-3: arith.ori
// CHECK: %[[ADDEND:.*]] = arith.bitcast
// CHECK: math.fma %{{[0-9]+}}, %{{[0-9]+}}, %[[ADDEND]]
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

// A word is hidden where it is tested, but not where it is checked against a buffer's size.
// CHECK-LABEL: module @magnitude
// CHECK: %[[TWICE:.*]] = arith.addi
// CHECK: %[[HIDDEN:.*]] = arith.ori %[[TWICE]]
// CHECK: arith.cmpi eq, %[[HIDDEN]], %c0
// CHECK: arith.cmpi ult, %[[TWICE]]
module {
  module @magnitude attributes {vyre.kernel} {
    func.func @stage0(%x: i32) -> (i1, i1) {
      %zero = arith.constant 0 : i32
      %input = "vyre.binding"() {buffer = "x", role = "input", bytes = 0 : i64} : () -> !vyre.words
      %size = "vyre.extent"(%input) {unit = 4} : (!vyre.words) -> i32
      %twice = arith.addi %x, %x : i32
      %is_zero = arith.cmpi eq, %twice, %zero : i32
      %is_inside = arith.cmpi ult, %twice, %size : i32
      return %is_zero, %is_inside : i1, i1
    }
  }
}

// -----

// A running sum is hidden once, before its loop. An unguarded load and 0.5 need no hiding.
// CHECK-LABEL: module @possible_zeros
// CHECK: %[[BITS:.*]] = arith.ori
// CHECK: %[[START:.*]] = arith.bitcast %[[BITS]]
// CHECK: scf.for {{.*}} iter_args(%{{.*}} = %[[START]])
// CHECK-NOT: arith.ori
// CHECK: return
module {
  module @possible_zeros attributes {vyre.kernel} {
    func.func @stage0(%count: i32) -> f32 {
      %inside = arith.constant true
      %first = arith.constant 0 : i32
      %step = arith.constant 1 : i32
      %half = arith.constant 0.5 : f32
      %zero = arith.constant 0.0 : f32
      %input = "vyre.binding"() {buffer = "x", role = "input", bytes = 0 : i64} : () -> !vyre.words
      %sum = scf.for %k = %first to %count step %step iter_args(%total = %zero) -> f32 : i32 {
        %word = "vyre.fetch"(%input, %k, %inside) : (!vyre.words, i32, i1) -> i32
        %x = arith.bitcast %word : i32 to f32
        %term = arith.mulf %x, %half : f32
        %next = arith.addf %total, %term : f32
        scf.yield %next : f32
      }
      return %sum : f32
    }
  }
}

// -----

// CHECK-LABEL: module @sound_driver
// CHECK-NOT: vyre.grid
// CHECK: math.fma %x, %x, %x
module attributes {vyre.target = {folds_soundly = true}} {
  module @sound_driver attributes {vyre.kernel} {
    func.func @stage0(%x: f32) -> f32 {
      %y = math.fma %x, %x, %x : f32
      return %y : f32
    }
  }
}
