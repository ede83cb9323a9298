// RUN: vyre-opt %s --split-input-file --vyre-expand-floats --canonicalize --cse | FileCheck %s

// The divisor's part of a division is done once, outside the loop. The quotient needs no flush.
// CHECK-LABEL: module @invariant_divisor
// CHECK: arith.divf
// CHECK: scf.for
// CHECK-NOT: arith.divf
// CHECK-COUNT-2: arith.cmpf oge
// CHECK-NOT: arith.divf
// CHECK-NOT: arith.cmpf oge
// CHECK: return
module attributes {vyre.target = {kind = "vulkan"}} {
  module @invariant_divisor attributes {vyre.kernel} {
    func.func @stage0(%x: f32, %y: f32, %n: i32) -> f32 {
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      %last = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x) -> f32 : i32 {
        %q = arith.divf %a, %y : f32
        %r = arith.divf %q, %y : f32
        %flushed = "vyre.flush"(%r) : (f32) -> f32
        scf.yield %flushed : f32
      }
      return %last : f32
    }
  }
}

// -----

// Division by a power of two is a multiplication, which may underflow. Division by 3 needs
// correction steps.
// CHECK-LABEL: module @constant_divisors
// CHECK: %[[QUARTER:.*]] = arith.constant 2.500000e-01 : f32
// CHECK: %[[Q:.*]] = arith.mulf %{{.*}}, %[[QUARTER]]
// CHECK: math.absf %[[Q]]
// CHECK: func.func @stage1
// CHECK-NOT: arith.divf
// CHECK: return
module attributes {vyre.target = {kind = "vulkan"}} {
  module @constant_divisors attributes {vyre.kernel} {
    func.func @stage0(%x: f32) -> f32 {
      %four = arith.constant 4.0 : f32
      %q = arith.divf %x, %four : f32
      %flushed = "vyre.flush"(%q) : (f32) -> f32
      return %flushed : f32
    }
    func.func @stage1(%x: f32) -> f32 {
      %three = arith.constant 3.0 : f32
      %q = arith.divf %x, %three : f32
      return %q : f32
    }
  }
}

// -----

// The CPU's own division and square root are exact.
// CHECK-LABEL: module @native
// CHECK-NEXT: func.func
// CHECK-NEXT: arith.divf
// CHECK-NEXT: math.sqrt
// CHECK-NEXT: return
module attributes {vyre.target = {kind = "cpu"}} {
  module @native attributes {vyre.kernel} {
    func.func @stage0(%x: f32, %y: f32) -> f32 {
      %q = arith.divf %x, %y : f32
      %root = math.sqrt %q : f32
      return %root : f32
    }
  }
}

// -----

// With fast_math, a GPU's approximations are used as they are.
// CHECK-LABEL: module @fast
// CHECK: arith.divf
// CHECK-NEXT: math.sqrt
// CHECK-NEXT: arith.mulf
// CHECK-NEXT: math.exp2
// CHECK-NEXT: math.sin
// CHECK: math.fma
module attributes {vyre.target = {kind = "vulkan"}, vyre.fast_math = true} {
  module @fast attributes {vyre.kernel} {
    func.func @stage0(%x: f32, %y: f32) -> f32 {
      %q = arith.divf %x, %y : f32
      %root = math.sqrt %q : f32
      %power = math.exp %root : f32
      %sine = math.sin %power : f32
      %tanh = math.tanh %sine : f32
      return %tanh : f32
    }
  }
}

// -----

// With fast_math, dividing by a root or by an invariant is a product. Other divisions stay.
// CHECK-LABEL: module @fast_quotients
// CHECK: %[[INVERSE:.*]] = arith.divf
// CHECK: scf.for
// CHECK-NEXT: math.rsqrt
// CHECK-NEXT: arith.mulf %{{.*}}, %[[INVERSE]]
// CHECK-NEXT: arith.divf
// CHECK-NEXT: scf.yield
module attributes {vyre.target = {kind = "vulkan"}, vyre.fast_math = true} {
  module @fast_quotients attributes {vyre.kernel} {
    func.func @stage0(%x: f32, %y: f32, %n: i32) -> f32 {
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      %one = arith.constant 1.0 : f32
      %last = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x) -> f32 : i32 {
        %root = math.sqrt %a : f32
        %0 = arith.divf %one, %root : f32
        %1 = arith.divf %0, %y : f32
        %2 = arith.divf %1, %a : f32
        scf.yield %2 : f32
      }
      return %last : f32
    }
  }
}

// -----

// The reciprocal of a root starts from the same estimate as the root. An operand of at least 1 needs
// no scaling, and its only special case is an infinity. Of the second operand nothing is known.
// CHECK-LABEL: module @inverse_roots
// CHECK-NOT: arith.cmpf
// CHECK: math.rsqrt
// CHECK-NOT: arith.divf
// CHECK: arith.cmpf oeq
// CHECK-NEXT: arith.select
// CHECK-NEXT: return
// CHECK: arith.cmpf olt
// CHECK: math.rsqrt
module attributes {vyre.target = {kind = "vulkan"}} {
  module @inverse_roots attributes {vyre.kernel} {
    func.func @stage0(%x: f32) -> f32 {
      %one = arith.constant 1.0 : f32
      %square = arith.mulf %x, %x : f32
      %sum = arith.addf %square, %one : f32
      %root = math.sqrt %sum : f32
      %inverse = arith.divf %one, %root : f32
      return %inverse : f32
    }
    func.func @stage1(%x: f32) -> f32 {
      %one = arith.constant 1.0 : f32
      %root = math.sqrt %x : f32
      %inverse = arith.divf %one, %root : f32
      return %inverse : f32
    }
  }
}

// -----

// The sine and cosine of one value share an argument reduction, whose slow path is behind a branch.
// CHECK-LABEL: module @sine_and_cosine
// CHECK-NOT: arith.mului_extended
// CHECK: scf.if
// CHECK: arith.mului_extended
// CHECK-NOT: scf.if
// CHECK-NOT: math.sin
// CHECK: return
module attributes {vyre.target = {kind = "cpu"}} {
  module @sine_and_cosine attributes {vyre.kernel} {
    func.func @stage0(%x: f32) -> (f32, f32) {
      %sine = math.sin %x : f32
      %cosine = math.cos %x : f32
      return %sine, %cosine : f32, f32
    }
  }
}

// -----

// Hardware may flush an Fma that should round up to the least normal number. The loop is run again,
// with that mended, only if it has met a tiny factor.
// CHECK-LABEL: module @own_fma
// CHECK: %[[QUICK:.*]]:2 = scf.for
// CHECK: math.fma
// CHECK-NOT: math.fma
// CHECK: arith.cmpi ult, %[[QUICK]]#1
// CHECK: scf.for
// CHECK-COUNT-4: math.fma
// CHECK: else
// CHECK-NEXT: scf.yield %[[QUICK]]#0
module {
  module @own_fma attributes {vyre.kernel} {
    func.func @stage0(%x: f32, %first: i32, %last: i32, %step: i32) -> f32 {
      %y = scf.for %k = %first to %last step %step iter_args(%total = %x) -> f32 : i32 {
        %next = math.fma %total, %x, %x : f32
        scf.yield %next : f32
      }
      return %y : f32
    }
  }
}

// -----

// CHECK-LABEL: module @split_fma
// CHECK-NOT: math.fma
// CHECK: return
module attributes {vyre.target = {fused_fma = false}} {
  module @split_fma attributes {vyre.kernel} {
    func.func @stage0(%x: f32) -> f32 {
      %y = math.fma %x, %x, %x : f32
      %z = math.exp %y : f32
      return %z : f32
    }
  }
}

// -----

// The Fma flushes the product on its way in and the sum on its way out.
// CHECK-LABEL: module @only_fma_flushes
// CHECK: %[[PRODUCT:.*]] = arith.mulf
// CHECK: %[[SUM:.*]] = math.fma %[[PRODUCT]], %{{.*}}, %x
// CHECK-NEXT: return %[[SUM]]
module attributes {vyre.target = {fma_flushes = true, rounds_up_to_normal = true}} {
  module @only_fma_flushes attributes {vyre.kernel} {
    func.func @stage0(%x: f32) -> f32 {
      %0 = arith.mulf %x, %x : f32
      %product = "vyre.flush"(%0) : (f32) -> f32
      %1 = arith.addf %x, %product : f32
      %sum = "vyre.flush"(%1) : (f32) -> f32
      return %sum : f32
    }
  }
}

// -----

// A driver must not see that a magnitude is compared with a limit that only a NaN can fail.
// CHECK-LABEL: module @magnitudes
// CHECK: %[[HIDDEN:.*]] = arith.bitcast %{{.*}} : i32 to f32
// CHECK-NEXT: arith.cmpf oge, %{{.*}}, %[[HIDDEN]]
// CHECK-NEXT: arith.cmpf oge, %{{.*}}, %cst
module attributes {vyre.target = {kind = "vulkan"}} {
  module @magnitudes attributes {vyre.kernel} {
    func.func @stage0(%x: f32) -> (i1, i1) {
      %zero = arith.constant 0.0 : f32
      %one = arith.constant 1.0 : f32
      %size = math.absf %x : f32
      %is_number = arith.cmpf oge, %size, %zero : f32
      %is_large = arith.cmpf oge, %size, %one : f32
      return %is_number, %is_large : i1, i1
    }
  }
}
