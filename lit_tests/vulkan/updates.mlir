// RUN: vyre-opt %s --vyre-bind-parameters --vyre-to-vulkan | FileCheck %s

// A signed minimum is one instruction.
// CHECK-LABEL: module @signed
// CHECK-NOT: scf.while
// CHECK: spirv.AtomicSMin
module @signed attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 8, most = 8}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %thread = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    %old = "vyre.update"(%y, %c0, %true, %thread) {kind = "smin"} : (!vyre.words, i32, i1, i32) -> i32
    return
  }
}

// Nothing can see the word while it is empty, since the store is to another.
// CHECK-LABEL: module @unseen_sum
// CHECK-COUNT-2: spirv.AtomicExchange
// CHECK-NOT: spirv.AtomicCompareExchange
module @unseen_sum attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 8, most = 8}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %thread = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    %c1 = arith.constant 1 : i32
    %old = "vyre.update"(%y, %c0, %true, %thread) {kind = "fadd"} : (!vyre.words, i32, i1, i32) -> i32
    "vyre.write"(%y, %c1, %true, %thread) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// The read may be of the same word.
// CHECK-LABEL: module @sum_that_is_read
// CHECK-NOT: spirv.AtomicExchange
// CHECK: spirv.AtomicCompareExchange
module @sum_that_is_read attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 8, most = 8}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %thread = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    %c1 = arith.constant 1 : i32
    %old = "vyre.update"(%y, %c0, %true, %thread) {kind = "fadd"} : (!vyre.words, i32, i1, i32) -> i32
    %word = "vyre.read"(%y, %thread, %true) : (!vyre.words, i32, i1) -> i32
    "vyre.write"(%y, %c1, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// Exchanges cannot give the old value.
// CHECK-LABEL: module @old_value_is_used
// CHECK-NOT: spirv.AtomicExchange
// CHECK: spirv.AtomicLoad
// CHECK: spirv.AtomicCompareExchange
module @old_value_is_used attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 8, most = 8}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %thread = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    %c1 = arith.constant 1 : i32
    %old = "vyre.update"(%y, %c0, %true, %thread) {kind = "fadd"} : (!vyre.words, i32, i1, i32) -> i32
    "vyre.write"(%y, %c1, %true, %old) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}
