// RUN: vyre-opt %s --split-input-file --verify-diagnostics --vyre-import-functions | FileCheck %s

// A product, its bias and its activation are one program, whose sum is a variable.
// CHECK-LABEL: "vyre.program"
// CHECK:       "vyre.loop"
// CHECK:         "vyre.mul"
// CHECK:         "vyre.assign"
// CHECK:       "vyre.tanh"
// CHECK:       "vyre.store"
// CHECK:       sym_name = "layer 0: result0 from arg2, arg0, arg1"
// CHECK-NOT:   func.func
func.func @layer(%x: tensor<4x8xf32>, %w: tensor<8x2xf32>, %b: tensor<2xf32>) -> tensor<4x2xf32> {
  %empty = tensor.empty() : tensor<4x2xf32>
  %bias = linalg.broadcast ins(%b : tensor<2xf32>) outs(%empty : tensor<4x2xf32>) dimensions = [0]
  %y = linalg.matmul ins(%x, %w : tensor<4x8xf32>, tensor<8x2xf32>) outs(%bias : tensor<4x2xf32>) -> tensor<4x2xf32>
  %z = math.tanh %y : tensor<4x2xf32>
  return %z : tensor<4x2xf32>
}

// -----

// An operand that a product reads many times is computed once, by a program of its own.
// CHECK:      "vyre.exp"
// CHECK:      sym_name = "square 0: t0 from arg0"
// CHECK-NOT:  "vyre.exp"
// CHECK:      sym_name = "square 1: result0 from arg0, t0"
func.func @square(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %e = math.exp %x : tensor<4x4xf32>
  %y = linalg.matmul ins(%e, %x : tensor<4x4xf32>, tensor<4x4xf32>) outs(%x : tensor<4x4xf32>) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// -----

// expected-error @below {{tensor<?xf32> has a dynamic shape}}
func.func @dynamic(%x: tensor<?xf32>) -> tensor<?xf32> {
  return %x : tensor<?xf32>
}

// -----

func.func @bits(%x: tensor<2xf32>) -> tensor<2xi32> {
  // expected-error @below {{the op arith.bitcast cannot be imported}}
  %y = arith.bitcast %x : tensor<2xf32> to tensor<2xi32>
  return %y : tensor<2xi32>
}
