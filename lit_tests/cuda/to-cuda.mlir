// RUN: vyre-opt %s --vyre-attach-target=target=cuda-sm90 --vyre-bind-parameters --vyre-to-cuda \
// RUN:   | FileCheck %s

// A masked-off load reads word 0. With no barrier, no buffer is seen to change.
// CHECK-LABEL: module @masked_load
// CHECK: func.func @stage({{.*}}llvm.noalias, llvm.readonly}, {{.*}}llvm.noalias})
// CHECK: %[[INDEX:.*]] = arith.select
// CHECK: llvm.getelementptr %{{.*}}[%[[INDEX]]]
// CHECK: llvm.load
// CHECK: arith.select
module @masked_load attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c9 = arith.constant 9 : i32
    %thread = "vyre.lane"() : () -> i32
    %inside = arith.cmpi ult, %thread, %c9 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 36} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    %word = "vyre.fetch"(%x, %thread, %inside) : (!vyre.words, i32, i1) -> i32
    "vyre.write"(%y, %thread, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// Across a barrier, other threads may have written a buffer.
// CHECK-LABEL: module @storage_across_a_barrier
// CHECK-NOT: llvm.noalias
// CHECK: llvm.nvvm.barrier
module @storage_across_a_barrier attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c64 = arith.constant 64 : i32
    %thread = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 512} : () -> !vyre.words
    "vyre.write"(%y, %thread, %true, %thread) : (!vyre.words, i32, i1, i32) -> ()
    "vyre.sync"() : () -> ()
    %word = "vyre.read"(%y, %c0, %true) : (!vyre.words, i32, i1) -> i32
    %above = arith.addi %thread, %c64 : i32
    "vyre.write"(%y, %above, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// A float sum is one instruction in storage, but in workgroup memory that would not flush.
// CHECK-LABEL: module @float_sums
// CHECK: atom.relaxed.gpu.global.add.f32
// CHECK-NOT: shared.add.f32
// CHECK: atom.relaxed.cta.shared.cas.b32
module @float_sums attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %thread = "vyre.lane"() : () -> i32
    %tile = "vyre.shared"() {count = 64} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4} : () -> !vyre.words
    %a = "vyre.update"(%y, %c0, %true, %thread) {kind = "fadd"} : (!vyre.words, i32, i1, i32) -> i32
    %b = "vyre.update"(%tile, %c0, %true, %thread) {kind = "fadd"} : (!vyre.words, i32, i1, i32) -> i32
    return
  }
}
