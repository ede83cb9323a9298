// RUN: vyre-opt %s --vyre-to-kernel --canonicalize | FileCheck %s --check-prefix=EXACT
// RUN: vyre-opt %s --vyre-attach-target=fast-math=true --vyre-to-kernel --canonicalize \
// RUN:   | FileCheck %s --check-prefix=FAST

// Floats are added in lane order, unless fast_math allows a butterfly of five steps.
// EXACT: scf.for
// EXACT: vyre.exchange
// EXACT-NOT: vyre.exchange

// FAST-NOT: scf.for
// FAST-COUNT-5: vyre.exchange
// FAST-NOT: vyre.exchange
"vyre.program"() ({
  %x = "vyre.buffer"() {name = "x", access = "read_write"} : () -> !vyre.buf<f32>
  %i = "vyre.local_id"() {axis = 0} : () -> ui32
  %own = "vyre.load"(%x, %i) : (!vyre.buf<f32>, ui32) -> f32
  %total = "vyre.subgroup_reduce"(%own) {op = "add"} : (f32) -> f32
  "vyre.store"(%x, %i, %total) : (!vyre.buf<f32>, ui32, f32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()
