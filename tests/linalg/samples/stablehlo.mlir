module @jit_f attributes {mhlo.num_partitions = 1 : i32} {
func.func public @main(%x: tensor<1x6x6x2xf32> {mhlo.layout_mode = "default"}, %w: tensor<3x3x2x3xf32>, %t: tensor<10x4xf32>, %i: tensor<5x1xi32>, %u: tensor<4xui8>, %k: tensor<i32>) -> (tensor<1x3x3x3xf32> {jax.result_info = ""}, tensor<5xf32>, tensor<4xui8>, tensor<2x4xf32>, tensor<10x4xf32>, tensor<4xi32>) {
  %c = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {pad = [[1, 1], [1, 1]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x6x6x2xf32>, tensor<3x3x2x3xf32>) -> tensor<1x6x6x3xf32>
  %r = call @relu(%c) : (tensor<1x6x6x3xf32>) -> tensor<1x6x6x3xf32>
  %ninf = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %p = "stablehlo.reduce_window"(%r, %ninf) <{window_dimensions = array<i64: 1, 2, 2, 1>, window_strides = array<i64: 1, 2, 2, 1>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %m = stablehlo.maximum %a, %b : tensor<f32>
    stablehlo.return %m : tensor<f32>
  }) : (tensor<1x6x6x3xf32>, tensor<f32>) -> tensor<1x3x3x3xf32>
  %g = "stablehlo.gather"(%t, %i) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 4>}> : (tensor<10x4xf32>, tensor<5x1xi32>) -> tensor<5x4xf32>
  %s = stablehlo.reduce(%g init: %ninf) applies stablehlo.maximum across dimensions = [1] : (tensor<5x4xf32>, tensor<f32>) -> tensor<5xf32>
  %l = stablehlo.logistic %s : tensor<5xf32>
  %d = stablehlo.divide %u, %u : tensor<4xui8>
  %ds = stablehlo.dynamic_slice %t, %k, %k, sizes = [2, 4] : (tensor<10x4xf32>, tensor<i32>, tensor<i32>) -> tensor<2x4xf32>
  %du = stablehlo.dynamic_update_slice %t, %ds, %k, %k : (tensor<10x4xf32>, tensor<2x4xf32>, tensor<i32>, tensor<i32>) -> tensor<10x4xf32>
  %io = stablehlo.iota dim = 0 : tensor<4xi32>
  return %p, %l, %d, %ds, %du, %io : tensor<1x3x3x3xf32>, tensor<5xf32>, tensor<4xui8>, tensor<2x4xf32>, tensor<10x4xf32>, tensor<4xi32>
}
func.func private @relu(%x: tensor<1x6x6x3xf32>) -> tensor<1x6x6x3xf32> {
  %z = stablehlo.constant dense<0.0> : tensor<f32>
  %b = stablehlo.broadcast_in_dim %z, dims = [] : (tensor<f32>) -> tensor<1x6x6x3xf32>
  %m = stablehlo.maximum %x, %b : tensor<1x6x6x3xf32>
  return %m : tensor<1x6x6x3xf32>
}}
