// RUN: %python -c "import numpy, sys; numpy.save(sys.argv[1], numpy.float32([[-1, 2], [3, -4]]))" %t.npy
// RUN: vyre-mlir run %s --device cpu -i arg0=%t.npy | FileCheck %s

// CHECK: result0: float32[2, 2] [ 7. 0. 0. 22.]
func.func @main(%x: !torch.vtensor<[2,2],f32>) -> !torch.vtensor<[2,2],f32> {
  %y = torch.aten.mm %x, %x : !torch.vtensor<[2,2],f32>, !torch.vtensor<[2,2],f32> -> !torch.vtensor<[2,2],f32>
  %z = torch.aten.relu %y : !torch.vtensor<[2,2],f32> -> !torch.vtensor<[2,2],f32>
  return %z : !torch.vtensor<[2,2],f32>
}
