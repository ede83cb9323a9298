module {
func.func @main(%x: !torch.vtensor<[1,2,6,6],f32>, %w: !torch.vtensor<[3,2,3,3],f32>, %b: !torch.vtensor<[3],f32>, %tab: !torch.vtensor<[10,4],f32>, %ids: !torch.vtensor<[5],si64>) -> (!torch.vtensor<[1,27],f32>, !torch.vtensor<[5,4],f32>, !torch.vtensor<[5],si64>) {
  %one = torch.constant.int 1
  %two = torch.constant.int 2
  %zero = torch.constant.int 0
  %m1 = torch.constant.int -1
  %false = torch.constant.bool false
  %none = torch.constant.none
  %s = torch.constant.str "none"
  %ones = torch.prim.ListConstruct %one, %one : (!torch.int, !torch.int) -> !torch.list<int>
  %twos = torch.prim.ListConstruct %two, %two : (!torch.int, !torch.int) -> !torch.list<int>
  %zeros = torch.prim.ListConstruct %zero, %zero : (!torch.int, !torch.int) -> !torch.list<int>
  %c = torch.aten.convolution %x, %w, %b, %ones, %ones, %ones, %false, %zeros, %one : !torch.vtensor<[1,2,6,6],f32>, !torch.vtensor<[3,2,3,3],f32>, !torch.vtensor<[3],f32>, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[1,3,6,6],f32>
  %r = torch.aten.gelu %c, %s : !torch.vtensor<[1,3,6,6],f32>, !torch.str -> !torch.vtensor<[1,3,6,6],f32>
  %p = torch.aten.max_pool2d %r, %twos, %twos, %zeros, %ones, %false : !torch.vtensor<[1,3,6,6],f32>, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool -> !torch.vtensor<[1,3,3,3],f32>
  %f = torch.aten.flatten.using_ints %p, %one, %m1 : !torch.vtensor<[1,3,3,3],f32>, !torch.int, !torch.int -> !torch.vtensor<[1,27],f32>
  %sm = torch.aten.softmax.int %f, %m1, %none : !torch.vtensor<[1,27],f32>, !torch.int, !torch.none -> !torch.vtensor<[1,27],f32>
  %e = torch.aten.embedding %tab, %ids, %m1, %false, %false : !torch.vtensor<[10,4],f32>, !torch.vtensor<[5],si64>, !torch.int, !torch.bool, !torch.bool -> !torch.vtensor<[5,4],f32>
  %four = torch.constant.int 4
  %sh = torch.prim.ListConstruct %four : (!torch.int) -> !torch.list<int>
  %eps = torch.constant.float 1.0e-5
  %g = torch.vtensor.literal(dense_resource<g> : tensor<4xf32>) : !torch.vtensor<[4],f32>
  %n = torch.aten.layer_norm %e, %sh, %g, %g, %eps, %false : !torch.vtensor<[5,4],f32>, !torch.list<int>, !torch.vtensor<[4],f32>, !torch.vtensor<[4],f32>, !torch.float, !torch.bool -> !torch.vtensor<[5,4],f32>
  %a = torch.aten.argmax %n, %one, %false : !torch.vtensor<[5,4],f32>, !torch.int, !torch.bool -> !torch.vtensor<[5],si64>
  return %sm, %n, %a : !torch.vtensor<[1,27],f32>, !torch.vtensor<[5,4],f32>, !torch.vtensor<[5],si64>
}}
{-# dialect_resources: { builtin: { g: "0x040000000000803F000000400000404000008040" } } #-}
