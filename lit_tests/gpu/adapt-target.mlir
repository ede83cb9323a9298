// RUN: vyre-opt %s --vyre-attach-target=target=nvidia-hopper --vyre-adapt-target | FileCheck %s
// RUN: vyre-opt %s --vyre-attach-target=target=nvidia-hopper --vyre-adapt-target=spirv | FileCheck %s --check-prefix=SPIRV

// PTX's fma keeps subnormals, so it cannot stand for a flush as it does under Vulkan.
// CHECK: fma_flushes = false
// CHECK-SAME: matrix_size = 0
// CHECK-SAME: subgroup_size = 32

// SPIRV: fma_flushes = true
// SPIRV-SAME: matrix_size = 0
module {}
