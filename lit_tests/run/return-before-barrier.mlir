// RUN: vyre-mlir run %s --device cpu | FileCheck %s
// RUN: %if vulkan %{ vyre-mlir run %s --device vulkan | FileCheck %s %}

// Invocations 0 to 2 return before the barrier. The rest read the tile in reverse, and find zeros
// in the words that were never written.
// CHECK: out: uint32[8] [0 0 0 4 3 0 0 0]
"vyre.program"() ({
  %out = "vyre.buffer"() {name = "out", access = "read_write", count = 8, output} : () -> !vyre.buf<ui32>
  %tile = "vyre.buffer"() {name = "tile", access = "workgroup", count = 8} : () -> !vyre.buf<ui32>
  %i = "vyre.local_id"() {axis = 0} : () -> ui32
  %three = "vyre.constant"() {value = 3 : ui32} : () -> ui32
  %seven = "vyre.constant"() {value = 7 : ui32} : () -> ui32
  %leaves = "vyre.lt"(%i, %three) : (ui32, ui32) -> i1
  "vyre.if"(%leaves) ({
    "vyre.return"() : () -> ()
    gpu.yield
  }, {}) : (i1) -> ()
  "vyre.store"(%tile, %i, %i) : (!vyre.buf<ui32>, ui32, ui32) -> ()
  "vyre.barrier"() {ordering = "seq_cst"} : () -> ()
  %mirror = "vyre.sub"(%seven, %i) : (ui32, ui32) -> ui32
  %seen = "vyre.load"(%tile, %mirror) : (!vyre.buf<ui32>, ui32) -> ui32
  "vyre.store"(%out, %i, %seen) : (!vyre.buf<ui32>, ui32, ui32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 8, 1, 1>} : () -> ()
