// RUN: vyre-mlir run %s --device cpu | FileCheck %s
// RUN: %if vulkan %{ vyre-mlir run %s --device vulkan | FileCheck %s %}

// 40 invocations make a subgroup of 32 and one of 8, on hardware of any width. Only the first lane
// of each asks for the sum, which still covers every lane: 0 + ... + 31, and 32 + ... + 39.
// CHECK: sums: uint32[2] [496 284]
"vyre.program"() ({
  %sums = "vyre.buffer"() {name = "sums", access = "read_write", count = 2, output} : () -> !vyre.buf<ui32>
  %i = "vyre.local_id"() {axis = 0} : () -> ui32
  %lane = "vyre.subgroup_local_id"() : () -> ui32
  %size = "vyre.subgroup_size"() : () -> ui32
  %is_first = "vyre.logical_not"(%lane) : (ui32) -> i1
  "vyre.if"(%is_first) ({
    %subgroup = "vyre.div"(%i, %size) : (ui32, ui32) -> ui32
    %sum = "vyre.subgroup_reduce"(%i) {op = "add"} : (ui32) -> ui32
    "vyre.store"(%sums, %subgroup, %sum) : (!vyre.buf<ui32>, ui32, ui32) -> ()
    gpu.yield
  }, {}) : (i1) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 40, 1, 1>} : () -> ()
