// RUN: vyre-opt %s --split-input-file --vyre-to-kernel --verify-diagnostics

"vyre.program"() ({
  // expected-error @+1 {{run vyre-remove-return first}}
  "vyre.return"() : () -> ()
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  // expected-error @+1 {{the call to 'f' was not inlined}}
  %0 = "vyre.call"() {callee = "f"} : () -> !vyre.any
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  // expected-error @+1 {{has 4294967296 bytes, and the limit is 4 GiB}}
  %0 = "vyre.buffer"() {name = "x", access = "read_only", count = 1073741824} : () -> !vyre.buf<ui32>
  gpu.yield
}) {workgroup_size = array<i64: 64, 1, 1>} : () -> ()

// -----

// expected-error @+1 {{a workgroup cannot have 4294967296 invocations}}
"vyre.program"() ({
  gpu.yield
}) {workgroup_size = array<i64: 65536, 65536, 1>} : () -> ()
