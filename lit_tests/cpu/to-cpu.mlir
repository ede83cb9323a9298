// RUN: vyre-opt %s --vyre-bind-parameters --vyre-to-cpu | FileCheck %s

module attributes {vyre.target = {kind = "cpu", cpu = "x86-64"}} {
  // CHECK: #hal.executable.target<"llvm-cpu", "embedded-elf-x86_64"
  module @kernel attributes {vyre.kernel} {
    // Results are not flushed (bit 15), and subnormal operands are read as zeros (bit 6).
    // CHECK-LABEL: func.func @floats
    // CHECK: arith.constant -32833
    // CHECK: arith.constant 64
    // CHECK: "llvm.x86.sse.ldmxcsr"
    // CHECK: %[[PRODUCT:.*]] = arith.mulf
    // CHECK-NEXT: %[[FENCED:.*]] = llvm.call_intrinsic "llvm.arithmetic.fence"(%[[PRODUCT]])
    // CHECK-NEXT: arith.addf %[[FENCED]]
    // CHECK: "llvm.x86.sse.ldmxcsr"
    // CHECK-NEXT: return
    func.func @floats() attributes {vyre.threads = 1} {
      %x = arith.constant 1.5 : f32
      %product = arith.mulf %x, %x : f32
      %sum = arith.addf %product, %x : f32
      return
    }

    // Only an atomic on storage needs a lock, and a kernel without floats leaves their mode alone.
    // CHECK-LABEL: func.func @atomics
    // CHECK-NOT: mxcsr
    // CHECK: llvm.atomicrmw add
    // CHECK: llvm.load
    // CHECK-NEXT: arith.addi
    // CHECK-NEXT: llvm.store
    func.func @atomics() attributes {vyre.threads = 1} {
      %true = arith.constant true
      %c0 = arith.constant 0 : i32
      %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4} : () -> !vyre.words
      %tile = "vyre.shared"() {count = 1, dirty} : () -> !vyre.words
      %0 = "vyre.update"(%y, %c0, %true, %c0) {kind = "add"} : (!vyre.words, i32, i1, i32) -> i32
      %1 = "vyre.update"(%tile, %c0, %true, %0) {kind = "add"} : (!vyre.words, i32, i1, i32) -> i32
      return
    }
  }
}
