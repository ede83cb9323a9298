// RUN: vyre-opt %s --vyre-avoid-libraries | FileCheck %s

// CHECK-LABEL: gpu.func @kernel
// CHECK-NOT: math.{{sqrt|rsqrt|absf|floor|exp2}}
// CHECK: math.trunc
// CHECK-NOT: math.{{sqrt|rsqrt|absf|floor|exp2}}
gpu.module @kernels {
  gpu.func @kernel(%x: f32, %y: memref<f32>) kernel {
    %root = math.sqrt %x : f32
    %whole = math.floor %root : f32
    %power = math.exp2 %whole : f32
    memref.store %power, %y[] : memref<f32>
    gpu.return
  }
}

// The host has its own library.
// CHECK-LABEL: func.func @host
// CHECK-NEXT: math.sqrt
func.func @host(%x: f32) -> f32 {
  %root = math.sqrt %x : f32
  return %root : f32
}
