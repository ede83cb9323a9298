// RUN: vyre-opt %s --vyre-to-kernel --cse --canonicalize --cse | FileCheck %s

// The check against the buffer's length is also the access's mask, and the index stays bare.
// CHECK-LABEL: module @kernel0
// CHECK-SAME: kinds = "uu", template = "index {} is out of range for `{{[{][{]}}x`, whose length is {}"}, deferred = true
// CHECK-SAME: names_thread = true
// CHECK: %[[LENGTH:.*]] = "vyre.extent"
// CHECK: %[[ID:.*]] = "vyre.lane"
// CHECK-DAG: %[[INSIDE:.*]] = arith.cmpi ult, %[[ID]], %[[LENGTH]]
// CHECK-DAG: %[[OUTSIDE:.*]] = arith.cmpi uge, %[[ID]], %[[LENGTH]]
// CHECK: "vyre.report"(%{{.*}}, %c1_i32, %[[OUTSIDE]], %[[ID]], %[[LENGTH]], %[[ID]], %c0_i32, %c0_i32)
// CHECK-NEXT: "vyre.write"(%{{.*}}, %[[ID]], %[[INSIDE]], %[[ID]])
"vyre.program"() ({
  %x = "vyre.buffer"() {name = "x", access = "read_write"} : () -> !vyre.buf<ui32>
  %n = "vyre.buf_len"(%x) : (!vyre.buf<ui32>) -> ui32
  %i = "vyre.local_id"() {axis = 0} : () -> ui32
  %at = "vyre.index"(%i, %n) {array = "{x", checked} : (ui32, ui32) -> ui32
  "vyre.store"(%x, %at, %i) : (!vyre.buf<ui32>, ui32, ui32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()

// The count of prints stops short of wrapping, and only a record that fits is written.
// CHECK-LABEL: module @kernel1
// CHECK-SAME: vyre.prints = [{kinds = "u", template = "{}"}]
// CHECK-SAME: vyre.remarks = ["{{.*}}native.mlir:{{[0-9:]+}} take note"]
// CHECK: %[[LOG:.*]] = "vyre.binding"() {{.*}}role = "log"
// CHECK: %[[RECORD:.*]] = "vyre.update"(%[[LOG]], %c0_i32, %true, %c1_i32) {kind = "add"}
// CHECK: %[[FULL:.*]] = arith.cmpi uge, %[[RECORD]], %[[MOST:.*]] : i32
// CHECK: "vyre.update"(%[[LOG]], %c0_i32, %[[FULL]], %[[MOST]]) {kind = "min"}
// CHECK: %[[FITS:.*]] = arith.cmpi ult, %[[RECORD]], %c209715_i32
// CHECK: scf.if %[[FITS]]
// CHECK-COUNT-5: "vyre.write"(%[[LOG]]
"vyre.program"() ({
  %i = "vyre.local_id"() {axis = 0} : () -> ui32
  "vyre.print"(%i) {message = "{}"} : (ui32) -> ()
  "vyre.remark"() {text = "take note"} : () -> ()
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()
