// RUN: vyre-opt %s --vyre-hoist-terms | FileCheck %s

// CHECK-LABEL: module @the_same_terms_each_time
// CHECK-COUNT-2: math.exp
// CHECK: scf.for
// CHECK-NOT: math.exp
// CHECK-NOT: scf.for
module @the_same_terms_each_time attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c2 = arith.constant 2 : i32
    %c8 = arith.constant 8 : i32
    %true = arith.constant true
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "input", bytes = 256} : () -> !vyre.words
    scf.for unsigned %d = %c0 to %c8 step %c1 : i32 {
      scf.for unsigned %j = %c0 to %c2 step %c1 : i32 {
        %word = "vyre.read"(%x, %j, %true) : (!vyre.words, i32, i1) -> i32
        %real = arith.bitcast %word : i32 to f32
        %term = math.exp %real : f32
        %bits = arith.bitcast %term : f32 to i32
        %old = "vyre.update"(%y, %d, %true, %bits) {kind = "add"} : (!vyre.words, i32, i1, i32) -> i32
      }
    }
    return
  }
}

// CHECK-LABEL: module @the_loop_changes_the_operands
// CHECK-COUNT-2: scf.for
// CHECK: math.exp
module @the_loop_changes_the_operands attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c2 = arith.constant 2 : i32
    %c8 = arith.constant 8 : i32
    %true = arith.constant true
    %y = "vyre.binding"() {buffer = "y", role = "input", bytes = 256} : () -> !vyre.words
    scf.for unsigned %d = %c0 to %c8 step %c1 : i32 {
      scf.for unsigned %j = %c0 to %c2 step %c1 : i32 {
        %word = "vyre.read"(%y, %j, %true) : (!vyre.words, i32, i1) -> i32
        %real = arith.bitcast %word : i32 to f32
        %term = math.exp %real : f32
        %bits = arith.bitcast %term : f32 to i32
        %old = "vyre.update"(%y, %d, %true, %bits) {kind = "add"} : (!vyre.words, i32, i1, i32) -> i32
      }
    }
    return
  }
}
