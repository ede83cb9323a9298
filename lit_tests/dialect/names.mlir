// RUN: vyre-opt %s --mlir-print-debuginfo --mlir-print-local-scope -o %t.mlir
// RUN: FileCheck %s --check-prefixes=CHECK,WRITTEN < %t.mlir
// RUN: vyre-translate --to-mlir %t.mlir | FileCheck %s
// RUN: vyre-opt %s --vyre-kernel-pipeline | FileCheck %s --check-prefix=KERNEL

"vyre.program"() ({
  // CHECK: %x = "vyre.buffer"
  // KERNEL: %x = "vyre.binding"
  %0 = "vyre.buffer"() {name = "x", access = "read_write", count = 4} : () -> !vyre.buf<ui32>
  // CHECK: %c5 = "vyre.constant"
  %1 = "vyre.constant"() {value = 5 : ui32} : () -> ui32
  // CHECK: %total = "vyre.var"(%c5)
  %2 = "vyre.var"(%1) {name = "total"} : (ui32) -> !vyre.ref<ui32>
  // No name may read as a number, or end the value's name early.
  // CHECK: %_0 = "vyre.let"
  %3 = "vyre.let"(%1) {name = "0"} : (ui32) -> ui32
  // CHECK: %___ = "vyre.let"(%_0)
  %4 = "vyre.let"(%3) {name = "(%\22"} : (ui32) -> ui32
  // CHECK: %cafe_u540d = "vyre.let"(%___)
  %5 = "vyre.let"(%4) {name = "café 名"} : (ui32) -> ui32
  "vyre.loop"(%3, %5) ({
  // CHECK: ^bb0(%k: ui32
  ^body(%6: ui32):
    // A name in the text stays, and the location is still only a place.
    // WRITTEN: %twice = "vyre.add"(%k, %k) : (ui32, ui32) -> ui32 loc("{{[^"]*}}names.mlir":26:14)
    %twice = "vyre.add"(%6, %6) : (ui32, ui32) -> ui32
    "vyre.assign"(%2, %twice) : (!vyre.ref<ui32>, ui32) -> ()
    gpu.yield
  }) {name = "k"} : (ui32, ui32) -> ()
  // CHECK: %total_{{[0-9]+}} = "vyre.get"(%total)
  %7 = "vyre.get"(%2) : (!vyre.ref<ui32>) -> ui32
  "vyre.store"(%0, %1, %7) : (!vyre.buf<ui32>, ui32, ui32) -> ()
  "vyre.store"(%0, %7, %7) : (!vyre.buf<ui32>, ui32, ui32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 4, 1, 1>} : () -> ()
