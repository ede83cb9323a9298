// RUN: vyre-opt %s --split-input-file --verify-diagnostics | FileCheck %s

"vyre.program"() ({
  // expected-error @below {{'vyre.barrier' op has no attribute `order`. Fix: write `ordering`.}}
  "vyre.barrier"() {order = "grid_sync"} : () -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  // expected-error @below {{has no attribute `vyre.ordering`. Fix: write `ordering`.}}
  "vyre.barrier"() {vyre.ordering = "grid_sync"} : () -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

// An attribute that the op requires is suggested too.
// expected-error @below {{has no attribute `workgroupSize`. Fix: write `workgroup_size`.}}
"vyre.program"() ({
  gpu.yield
}) {workgroupSize = array<i64: 1, 1, 1>} : () -> ()

// -----

func.func @kernel_ir() {
  // expected-error @below {{has no attribute `global`. Fix: use `grid`; an attribute of your own}}
  "vyre.sync"() {global} : () -> ()
  return
}

// -----

func.func @not_text() {
  // expected-error @below {{has an attribute whose name is not UTF-8}}
  "vyre.sync"() {"\FF"} : () -> ()
  return
}

// -----

// CHECK-LABEL: @other_tools
// CHECK: "vyre.sync"() {grid, my.note = 1 : i64}
func.func @other_tools() {
  "vyre.sync"() {grid, my.note = 1} : () -> ()
  return
}

// -----

// An attribute with the name of an op is not taken for one.
func.func @custom_form(%a: ui32) attributes {vyre.threads = 1} {
  // expected-error @below {{'vyre.add' has no custom form. Fix: write it in generic form, as `%out = "vyre.add"(%lhs, %rhs) : (TYPE, TYPE) -> TYPE`.}}
  %sum = vyre.add %a, %a : ui32
  return
}

// -----

// expected-error @below {{as `"vyre.program"() ({...}) {workgroup_size = ...} : () -> ()`}}
vyre.program {
}
