// RUN: vyre-opt %s --split-input-file --verify-diagnostics --vyre-inline | FileCheck %s

// The call is replaced by its callee, and the ops that used its result get concrete types.
// CHECK-NOT: vyre.call
// CHECK: vyre.sqrt
// CHECK: "vyre.let"({{.*}}) {name = "n"} : (f32) -> f32
// CHECK: sym_name = "main"
// CHECK: sym_name = "root"
"vyre.program"() ({
  %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<f32>
  %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
  %x = "vyre.load"(%b, %i) : (!vyre.buf<f32>, ui32) -> f32
  %a = "vyre.argument"(%x) : (f32) -> !vyre.any
  %y = "vyre.call"(%a) {callee = "root"} : (!vyre.any) -> !vyre.any
  %n = "vyre.let"(%y) {name = "n"} : (!vyre.any) -> !vyre.any
  "vyre.store"(%b, %i, %n) : (!vyre.buf<f32>, ui32, !vyre.any) -> ()
  gpu.yield
}) {sym_name = "main", workgroup_size = array<i64: 1, 1, 1>} : () -> ()
"vyre.program"() ({
  %x = "vyre.buffer"() {name = "x", access = "read_only", count = 1} : () -> !vyre.buf<f32>
  %y = "vyre.buffer"() {name = "y", access = "read_write", binding = 1, count = 1, output} : () -> !vyre.buf<f32>
  %zero = "vyre.constant"() {value = 0 : ui32} : () -> ui32
  %v = "vyre.load"(%x, %zero) : (!vyre.buf<f32>, ui32) -> f32
  %r = "vyre.sqrt"(%v) : (f32) -> f32
  "vyre.store"(%y, %zero, %r) : (!vyre.buf<f32>, ui32, f32) -> ()
  gpu.yield
}) {sym_name = "root", workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<f32>
  %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
  %x = "vyre.load"(%b, %i) : (!vyre.buf<f32>, ui32) -> f32
  %a = "vyre.argument"(%x) : (f32) -> !vyre.any
  // expected-error @below {{the module has no program named "missing"}}
  %y = "vyre.call"(%a) {callee = "missing"} : (!vyre.any) -> !vyre.any
  %n = "vyre.let"(%y) {name = "n"} : (!vyre.any) -> !vyre.any
  "vyre.store"(%b, %i, %n) : (!vyre.buf<f32>, ui32, !vyre.any) -> ()
  gpu.yield
}) {sym_name = "main", workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %x = "vyre.buffer"() {name = "x", access = "read_only", count = 1} : () -> !vyre.buf<f32>
  %y = "vyre.buffer"() {name = "y", access = "read_write", binding = 1, count = 1, output} : () -> !vyre.buf<f32>
  %zero = "vyre.constant"() {value = 0 : ui32} : () -> ui32
  %v = "vyre.load"(%x, %zero) : (!vyre.buf<f32>, ui32) -> f32
  %a = "vyre.argument"(%v) : (f32) -> !vyre.any
  // expected-error @below {{again}}
  %r = "vyre.call"(%a) {callee = "again"} : (!vyre.any) -> f32
  "vyre.store"(%y, %zero, %r) : (!vyre.buf<f32>, ui32, f32) -> ()
  gpu.yield
}) {sym_name = "again", workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %y = "vyre.call"() {callee = "twin"} : () -> !vyre.any
  gpu.yield
}) {op_id = "twin", workgroup_size = array<i64: 1, 1, 1>} : () -> ()
// expected-error @below {{an earlier program is named 'twin' too}}
"vyre.program"() ({
  gpu.yield
}) {op_id = "twin", workgroup_size = array<i64: 1, 1, 1>} : () -> ()
