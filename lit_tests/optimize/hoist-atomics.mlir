// RUN: vyre-opt %s --vyre-hoist-atomics | FileCheck %s

// CHECK-LABEL: module @one_word
// CHECK: %[[SUM:.*]] = scf.for
// CHECK-NOT: vyre.update
// CHECK: scf.yield
// CHECK: "vyre.update"({{.*}}, %[[SUM]])
module @one_word attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c100 = arith.constant 100 : i32
    %lane = "vyre.lane"() : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 400} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    scf.for unsigned %i = %c0 to %c100 step %c1 : i32 {
      %word = "vyre.fetch"(%x, %i, %true) : (!vyre.words, i32, i1) -> i32
      %old = "vyre.update"(%y, %lane, %true, %word) {kind = "add"} : (!vyre.words, i32, i1, i32) -> i32
    }
    return
  }
}

// CHECK-LABEL: module @a_word_for_each_iteration
// CHECK: scf.for
// CHECK-NEXT: vyre.update
module @a_word_for_each_iteration attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c100 = arith.constant 100 : i32
    %lane = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 400} : () -> !vyre.words
    scf.for unsigned %i = %c0 to %c100 step %c1 : i32 {
      %old = "vyre.update"(%y, %i, %true, %lane) {kind = "add"} : (!vyre.words, i32, i1, i32) -> i32
    }
    return
  }
}

// CHECK-LABEL: module @the_loop_looks_at_the_total
// CHECK: scf.for
// CHECK-NEXT: vyre.update
module @the_loop_looks_at_the_total attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c100 = arith.constant 100 : i32
    %total = "vyre.binding"() {buffer = "total", role = "output", bytes = 4} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 400} : () -> !vyre.words
    scf.for unsigned %i = %c0 to %c100 step %c1 : i32 {
      %old = "vyre.update"(%total, %c0, %true, %i) {kind = "add"} : (!vyre.words, i32, i1, i32) -> i32
      %word = "vyre.read"(%total, %c0, %true) : (!vyre.words, i32, i1) -> i32
      "vyre.write"(%y, %i, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}

// The sum is an f32 that starts as -0.0, and the one update that is left keeps its element.
// CHECK-LABEL: module @a_narrow_float
// CHECK: %[[START:.*]] = arith.constant -2147483648
// CHECK: %[[SUM:.*]] = scf.for {{.*}} = %[[START]])
// CHECK: arith.addf
// CHECK-NOT: vyre.update
// CHECK: scf.yield
// CHECK: "vyre.update"({{.*}}, %[[SUM]]) {element = "f16", kind = "fadd", position = 1
module @a_narrow_float attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c100 = arith.constant 100 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 400} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4} : () -> !vyre.words
    scf.for unsigned %i = %c0 to %c100 step %c1 : i32 {
      %word = "vyre.fetch"(%x, %i, %true) : (!vyre.words, i32, i1) -> i32
      %old = "vyre.update"(%y, %c0, %true, %word) {kind = "fadd", element = "f16", position = 1} : (!vyre.words, i32, i1, i32) -> i32
    }
    return
  }
}
