// RUN: vyre-opt %s --vyre-bind-parameters --vyre-to-vulkan | FileCheck %s

// Workgroup memory is cleared first. A barrier that separates no accesses to storage buffers orders
// only workgroup memory.
// CHECK-LABEL: module @workgroup_memory
// CHECK: spirv.Store "Workgroup"
// CHECK: spirv.ControlBarrier <Workgroup>, <Workgroup>, <AcquireRelease|WorkgroupMemory>
// CHECK: spirv.AtomicIAdd <Workgroup>
module @workgroup_memory attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %thread = "vyre.lane"() : () -> i32
    %tile = "vyre.shared"() {count = 64} : () -> !vyre.words
    %old = "vyre.update"(%tile, %c0, %true, %thread) {kind = "add"} : (!vyre.words, i32, i1, i32) -> i32
    return
  }
}

// CHECK-LABEL: module @storage_across_a_barrier
// CHECK: spirv.GlobalVariable {{.*}}coherent
// CHECK: spirv.ControlBarrier {{.*}}UniformMemory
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

// CHECK-LABEL: module @floats_are_not_fused
// CHECK: spirv.FMul {{.*}}no_contraction
// CHECK: spirv.FAdd {{.*}}no_contraction
// CHECK: SignedZeroInfNanPreserve
module @floats_are_not_fused attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %thread = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    %word = "vyre.read"(%y, %thread, %true) : (!vyre.words, i32, i1) -> i32
    %x = arith.bitcast %word : i32 to f32
    %square = arith.mulf %x, %x : f32
    %sum = arith.addf %square, %x : f32
    %result = arith.bitcast %sum : f32 to i32
    "vyre.write"(%y, %thread, %true, %result) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// IREE's integer analyses must see neither the bounds, the counter nor the remainder.
// CHECK-LABEL: module @integers_may_wrap
// CHECK: spirv.BitReverse
// CHECK: spirv.GL.UMax
// CHECK: scf.for unsigned %[[I:.*]] =
// CHECK-NEXT: spirv.GL.UMax %[[I]], %[[I]]
// CHECK: spirv.UMod
module @integers_may_wrap attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c3 = arith.constant 3 : i32
    %c6 = arith.constant 6 : i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 12} : () -> !vyre.words
    %stop = "vyre.read"(%y, %c0, %true) : (!vyre.words, i32, i1) -> i32
    scf.for unsigned %i = %c0 to %stop step %c1 : i32 {
      %product = arith.muli %i, %c6 : i32
      %rest = arith.remui %product, %c3 : i32
      "vyre.write"(%y, %rest, %true, %i) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}

// NVIDIA's driver would take `y` for read-only if it had the type of `x`.
// CHECK-LABEL: module @buffers_share_no_type
// CHECK: spirv.GlobalVariable {{.*}}non_writable{{.*}}!spirv.struct<stage_memory0x1,
// CHECK: spirv.GlobalVariable {{.*}}!spirv.struct<stage_memory1x1,
module @buffers_share_no_type attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 4} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4} : () -> !vyre.words
    %word = "vyre.read"(%x, %c0, %true) : (!vyre.words, i32, i1) -> i32
    "vyre.write"(%y, %c0, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// NVIDIA's driver crashes if a loop sets a Boolean that it carries to an invariant.
// CHECK-LABEL: module @loops_carry_no_booleans
// CHECK: scf.for {{.*}} -> (i32)
// CHECK: scf.while {{.*}} : (i32, i32) -> (i32, i1)
module @loops_carry_no_booleans attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c5 = arith.constant 5 : i32
    %thread = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    %low = arith.cmpi ult, %thread, %c5 : i32
    %first = arith.cmpi eq, %thread, %c0 : i32
    %counted = scf.for unsigned %i = %c0 to %thread step %c1 iter_args(%flag = %low) -> i1 : i32 {
      scf.yield %first : i1
    }
    %open:2 = scf.while (%i = %c0, %flag = %counted) : (i32, i1) -> (i32, i1) {
      %going = arith.cmpi ult, %i, %c5 : i32
      scf.condition(%going) %i, %flag : i32, i1
    } do {
    ^bb0(%i: i32, %flag: i1):
      %next = arith.addi %i, %c1 : i32
      scf.yield %next, %low : i32, i1
    }
    "vyre.write"(%y, %thread, %open#1, %open#0) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}
