// RUN: vyre-opt %s --vyre-drop-flushes | FileCheck %s

module attributes {vyre.target = {subnormals_are_zero = true}} {
  module @kernel attributes {vyre.kernel} {
    // The hardware reads each step's subnormals as zeros. Only the total needs a flush.
    // CHECK-LABEL: func.func @dot
    // CHECK-NOT: vyre.flush
    // CHECK: scf.yield
    // CHECK: vyre.flush
    // CHECK-NEXT: return
    func.func @dot(%memory: !vyre.words, %mask: i1, %from: i32, %to: i32, %y: f32) -> f32 {
      %zero = arith.constant 0.0 : f32
      %one = arith.constant 1 : i32
      %total = scf.for %k = %from to %to step %one iter_args(%sum = %zero) -> f32 : i32 {
        %word = "vyre.fetch"(%memory, %k, %mask) : (!vyre.words, i32, i1) -> i32
        %0 = arith.bitcast %word : i32 to f32
        %x = "vyre.flush"(%0) : (f32) -> f32
        %1 = arith.mulf %x, %y : f32
        %product = "vyre.flush"(%1) : (f32) -> f32
        %2 = arith.addf %sum, %product : f32
        %next = "vyre.flush"(%2) : (f32) -> f32
        scf.yield %next : f32
      }
      return %total : f32
    }

    // The flag that picks a float is carried too, but only floats are hidden.
    // CHECK-LABEL: func.func @picked
    // CHECK: %[[ON:.*]] = arith.constant true
    // CHECK-NEXT: %[[START:.*]] = "vyre.hide"
    // CHECK-NEXT: scf.for {{.*}} = %[[START]], %{{.*}} = %[[ON]])
    func.func @picked(%from: i32, %to: i32) -> f32 {
      %tiny = arith.constant 1.0e-10 : f32
      %one = arith.constant 1 : i32
      %true = arith.constant true
      %last:2 = scf.for %k = %from to %to step %one iter_args(%x = %tiny, %on = %true) -> (f32, i1) : i32 {
        %picked = arith.select %on, %x, %tiny : f32
        %0 = arith.mulf %picked, %tiny : f32
        %next = "vyre.flush"(%0) : (f32) -> f32
        %off = arith.xori %on, %true : i1
        scf.yield %next, %off : f32, i1
      }
      return %last#0 : f32
    }

    // A compiler could fold this loop to a constant, and folding keeps subnormals. So the initial
    // value is hidden from it.
    // CHECK-LABEL: func.func @foldable
    // CHECK: %[[START:.*]] = "vyre.hide"
    // CHECK-NEXT: scf.for {{.*}} = %[[START]])
    // CHECK-NEXT: arith.mulf
    // CHECK-NEXT: scf.yield
    // CHECK: vyre.flush
    func.func @foldable(%from: i32, %to: i32) -> f32 {
      %tiny = arith.constant 1.0e-10 : f32
      %one = arith.constant 1 : i32
      %last = scf.for %k = %from to %to step %one iter_args(%x = %tiny) -> f32 : i32 {
        %0 = arith.mulf %x, %tiny : f32
        %next = "vyre.flush"(%0) : (f32) -> f32
        scf.yield %next : f32
      }
      return %last : f32
    }

    // Of a product's two factors, the one that does not change is hidden.
    // CHECK-LABEL: func.func @invariant_factor
    // CHECK-NEXT: %[[Y:.*]] = "vyre.hide"
    // CHECK: scf.for
    // CHECK-NOT: vyre.flush
    // CHECK: arith.mulf %{{.*}}, %[[Y]]
    // CHECK-NOT: vyre.flush
    // CHECK: scf.yield
    func.func @invariant_factor(%from: i32, %to: i32, %y: f32) -> f32 {
      %zero = arith.constant 0.0 : f32
      %one = arith.constant 1 : i32
      %total = scf.for %k = %from to %to step %one iter_args(%sum = %zero) -> f32 : i32 {
        %0 = arith.bitcast %k : i32 to f32
        %x = "vyre.flush"(%0) : (f32) -> f32
        %1 = arith.mulf %x, %y : f32
        %product = "vyre.flush"(%1) : (f32) -> f32
        %2 = arith.addf %sum, %product : f32
        %next = "vyre.flush"(%2) : (f32) -> f32
        scf.yield %next : f32
      }
      return %total : f32
    }

    // Outside a loop, nothing is hidden.
    // CHECK-LABEL: func.func @straight
    // CHECK-NEXT: vyre.flush
    // CHECK-NEXT: arith.mulf
    func.func @straight(%x: f32, %y: f32) -> f32 {
      %0 = "vyre.flush"(%x) : (f32) -> f32
      %1 = arith.mulf %0, %y : f32
      %2 = "vyre.flush"(%1) : (f32) -> f32
      return %2 : f32
    }

    // A select copies its operand's bits, so the hardware does not flush them.
    // CHECK-LABEL: func.func @selected
    // CHECK: vyre.flush
    // CHECK-NEXT: arith.select
    func.func @selected(%memory: !vyre.words, %mask: i1, %k: i32, %y: f32) -> f32 {
      %word = "vyre.fetch"(%memory, %k, %mask) : (!vyre.words, i32, i1) -> i32
      %0 = arith.bitcast %word : i32 to f32
      %x = "vyre.flush"(%0) : (f32) -> f32
      %either = arith.select %mask, %x, %y : f32
      return %either : f32
    }

    // The pass cannot follow a value through this op, so the value counts as observed.
    // CHECK-LABEL: func.func @unknown_region
    // CHECK: vyre.flush
    // CHECK-NEXT: scf.yield
    func.func @unknown_region(%y: f32) -> f32 {
      %result = scf.execute_region -> f32 {
        %x = "vyre.flush"(%y) : (f32) -> f32
        scf.yield %x : f32
      }
      return %result : f32
    }
  }
}
