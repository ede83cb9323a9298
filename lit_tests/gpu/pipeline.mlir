// RUN: vyre-opt %s --vyre-gpu-pipeline=optimize=false -o %t
// RUN: FileCheck %s --input-file=%t
// RUN: not grep vyre %t

// CHECK: module attributes {gpu.container_module}
// CHECK: gpu.module @turn_kernels
// CHECK: gpu.func @stage0
// CHECK-SAME: workgroup(%{{.*}} : memref<64xi32, #gpu.address_space<workgroup>>
// CHECK-SAME: known_block_size = array<i32: 64, 1, 1>
// CHECK: gpu.barrier
// CHECK: gpu.return

// The buffers come in the order of their bindings, and an output has its exact size.
// CHECK: func.func @turn(%{{.*}}: memref<?xi8>, %{{.*}}: memref<256xi8>) -> i32
// CHECK-SAME: buffers = ["x", "y"]
// CHECK: call @turn_on_grid
// CHECK: func.func @turn_on_grid
// CHECK: gpu.memset
// CHECK: gpu.launch_func @turn_kernels::@stage0
"vyre.program"() ({
  %y = "vyre.buffer"() {name = "y", access = "read_write", binding = 1, count = 64, output} : () -> !vyre.buf<ui32>
  %x = "vyre.buffer"() {name = "x", access = "read_only"} : () -> !vyre.buf<ui32>
  %tile = "vyre.buffer"() {name = "tile", access = "workgroup", count = 64} : () -> !vyre.buf<ui32>
  %i = "vyre.local_id"() {axis = 0} : () -> ui32
  %own = "vyre.load"(%x, %i) : (!vyre.buf<ui32>, ui32) -> ui32
  "vyre.store"(%tile, %i, %own) : (!vyre.buf<ui32>, ui32, ui32) -> ()
  "vyre.barrier"() : () -> ()
  %other = "vyre.load"(%tile, %own) : (!vyre.buf<ui32>, ui32) -> ui32
  "vyre.store"(%y, %i, %other) : (!vyre.buf<ui32>, ui32, ui32) -> ()
  gpu.yield
}) {sym_name = "turn", workgroup_size = array<i64: 64, 1, 1>} : () -> ()
