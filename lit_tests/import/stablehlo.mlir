// RUN: vyre-mlir run - --device cpu < %s | FileCheck %s
// RUN: %if vulkan %{ vyre-mlir run %s --device vulkan | FileCheck %s %}

// CHECK: result0: int32[2] [14 32]
func.func @main() -> tensor<2xi32> {
  %a = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %x = stablehlo.constant dense<[1, 2, 3]> : tensor<3xi32>
  %y = stablehlo.dot_general %a, %x, contracting_dims = [1] x [0] : (tensor<2x3xi32>, tensor<3xi32>) -> tensor<2xi32>
  return %y : tensor<2xi32>
}
