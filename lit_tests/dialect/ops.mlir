// Every statement, buffer field and element type of the wire, through each of MLIR's forms.
// RUN: vyre-opt %s --emit-bytecode | vyre-opt -o %t.mlir
// RUN: vyre-translate --to-wire-text %s -o %t.txt
// RUN: vyre-translate --to-mlir %t.txt --emit-bytecode | vyre-opt | diff %t.mlir -
// RUN: FileCheck %s < %t.mlir

// CHECK: byte_range = [4, 16]
// CHECK: !vyre.buf<!vyre.quantized<si8, ["per_group", 32], ["absent", 0]>>
// CHECK: value = -7 : si64} : () -> ui64
// CHECK: name = "a \22wide\22\0Aname"

"vyre.program"() ({
  %b = "vyre.buffer"() {name = "b", access = "read_write", binding = 1, count = 8, output, live_out, byte_range = [4, 16], memory = "persistent", coalesce_axis = 1, alignment = 16, locality = "streaming", bytes_extraction, linear = "relevant", shape = ["and", ["at_least", 4], ["not", ["mod_equals", 3, 1]]]} : () -> !vyre.buf<ui32>
  %c = "vyre.buffer"() {name = "c", access = "read_only"} : () -> !vyre.buf<ui32>
  %t0 = "vyre.buffer"() {name = "t0", access = "uniform"} : () -> !vyre.buf<ui8>
  %t1 = "vyre.buffer"() {name = "t1", access = "uniform"} : () -> !vyre.buf<si8>
  %t2 = "vyre.buffer"() {name = "t2", access = "uniform"} : () -> !vyre.buf<ui16>
  %t3 = "vyre.buffer"() {name = "t3", access = "uniform"} : () -> !vyre.buf<si16>
  %t4 = "vyre.buffer"() {name = "t4", access = "uniform"} : () -> !vyre.buf<ui64>
  %t5 = "vyre.buffer"() {name = "t5", access = "uniform"} : () -> !vyre.buf<si64>
  %t6 = "vyre.buffer"() {name = "t6", access = "uniform"} : () -> !vyre.buf<i1>
  %t7 = "vyre.buffer"() {name = "t7", access = "uniform"} : () -> !vyre.buf<f16>
  %t8 = "vyre.buffer"() {name = "t8", access = "uniform"} : () -> !vyre.buf<bf16>
  %t9 = "vyre.buffer"() {name = "t9", access = "uniform"} : () -> !vyre.buf<f64>
  %t10 = "vyre.buffer"() {name = "t10", access = "uniform"} : () -> !vyre.buf<vector<2xui32>>
  %t11 = "vyre.buffer"() {name = "t11", access = "uniform"} : () -> !vyre.buf<vector<4xui32>>
  %t12 = "vyre.buffer"() {name = "t12", access = "uniform"} : () -> !vyre.buf<f8E4M3FN>
  %t13 = "vyre.buffer"() {name = "t13", access = "uniform"} : () -> !vyre.buf<f8E5M2>
  %t14 = "vyre.buffer"() {name = "t14", access = "uniform"} : () -> !vyre.buf<si4>
  %t15 = "vyre.buffer"() {name = "t15", access = "uniform"} : () -> !vyre.buf<f4E2M1FN>
  %t16 = "vyre.buffer"() {name = "t16", access = "uniform"} : () -> !vyre.buf<!vyre.nf4>
  %t17 = "vyre.buffer"() {name = "t17", access = "uniform"} : () -> !vyre.buf<!vyre.bytes>
  %t18 = "vyre.buffer"() {name = "t18", access = "uniform"} : () -> !vyre.buf<!vyre.tensor>
  %t19 = "vyre.buffer"() {name = "t19", access = "uniform"} : () -> !vyre.buf<!vyre.array<[16]>>
  %t20 = "vyre.buffer"() {name = "t20", access = "uniform"} : () -> !vyre.buf<!vyre.handle<[42]>>
  %t21 = "vyre.buffer"() {name = "t21", access = "uniform"} : () -> !vyre.buf<!vyre.opaque_type<[2147483649]>>
  %t22 = "vyre.buffer"() {name = "t22", access = "uniform"} : () -> !vyre.buf<!vyre.quantized<si8, ["per_group", 32], ["absent", 0]>>
  "vyre.region"() ({
    %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
    %x = "vyre.let"(%one) {name = "x"} : (ui32) -> ui32
    %wide = "vyre.constant"() {value = -7 : si64} : () -> ui64
    %w = "vyre.let"(%wide) {name = "a \22wide\22\0Aname"} : (ui64) -> ui64
    %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
    %v = "vyre.var"(%i) {name = "v"} : (ui32) -> !vyre.ref<ui32>
    %zero = "vyre.constant"() {value = 0 : ui32} : () -> ui32
    %n = "vyre.buf_len"(%c) : (!vyre.buf<ui32>) -> ui32
    "vyre.loop"(%zero, %n) ({
^body(%k: ui32):
      %old = "vyre.get"(%v) : (!vyre.ref<ui32>) -> ui32
      %e = "vyre.load"(%c, %k) : (!vyre.buf<ui32>, ui32) -> ui32
      %new = "vyre.saturating_add"(%old, %e) : (ui32, ui32) -> ui32
      "vyre.assign"(%v, %new) : (!vyre.ref<ui32>, ui32) -> ()
      gpu.yield
    }) {name = "k"} : (ui32, ui32) -> ()
    %lane = "vyre.subgroup_local_id"() : () -> ui32
    %votes = "vyre.subgroup_ballot"(%lane) : (ui32) -> ui32
    %moved = "vyre.subgroup_shuffle"(%votes, %x) : (ui32, ui32) -> ui32
    %total = "vyre.subgroup_reduce"(%moved) {op = "max"} : (ui32) -> ui32
    %was = "vyre.atomic"(%b, %x, %x, %total) {op = "compare_exchange", ordering = "acquire"} : (!vyre.buf<ui32>, ui32, ui32, ui32) -> ui32
    "vyre.if"(%was) ({
      "vyre.trap"(%x) {tag = "t"} : (ui32) -> ()
      "vyre.resume"() {tag = "t"} : () -> ()
      "vyre.return"() : () -> ()
      gpu.yield
    }, {}) : (ui32) -> ()
    "vyre.block"() ({
      %raw = "vyre.load"(%t0, %x) : (!vyre.buf<ui8>, ui32) -> tensor<1xi8>
      %real = "vyre.cast"(%raw) {to = f32} : (tensor<1xi8>) -> f32
      %r = "vyre.let"(%real) {name = "r"} : (f32) -> f32
      %fused = "vyre.fma"(%r, %r, %r) : (f32, f32, f32) -> f32
      %chosen = "vyre.select"(%x, %fused, %r) : (ui32, f32, f32) -> f32
      %a0 = "vyre.argument"(%chosen) : (f32) -> !vyre.any
      %a1 = "vyre.argument"(%c) : (!vyre.buf<ui32>) -> !vyre.any
      %out = "vyre.call"(%a0, %a1) {callee = "f"} : (!vyre.any, !vyre.any) -> !vyre.any
      "vyre.store"(%b, %x, %out) : (!vyre.buf<ui32>, ui32, !vyre.any) -> ()
      gpu.yield
    }) : () -> ()
    "vyre.barrier"() {ordering = "grid_sync"} : () -> ()
    "vyre.indirect_dispatch"(%c) {offset = 4} : (!vyre.buf<ui32>) -> ()
    "vyre.async_load"(%c, %b, %x, %x) {tag = "in"} : (!vyre.buf<ui32>, !vyre.buf<ui32>, ui32, ui32) -> ()
    "vyre.async_store"(%c, %b, %x, %x) {tag = "out"} : (!vyre.buf<ui32>, !vyre.buf<ui32>, ui32, ui32) -> ()
    "vyre.async_wait"() {tag = "in"} : () -> ()
    "vyre.all_reduce"(%b) {group = 0, op = "sum"} : (!vyre.buf<ui32>) -> ()
    "vyre.all_gather"(%c, %b) {group = 0} : (!vyre.buf<ui32>, !vyre.buf<ui32>) -> ()
    "vyre.reduce_scatter"(%c, %b) {group = 0, op = "max"} : (!vyre.buf<ui32>, !vyre.buf<ui32>) -> ()
    "vyre.broadcast"(%b) {group = 0, root = 2} : (!vyre.buf<ui32>) -> ()
    gpu.yield
  }) {generator = "g", source = "parent"} : () -> ()
  gpu.yield
}) {op_id = "every::op", non_composable, workgroup_size = array<i64: 64, 2, 1>} : () -> ()
