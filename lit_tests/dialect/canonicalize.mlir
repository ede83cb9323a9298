// RUN: vyre-opt %s --split-input-file --vyre-canonicalize | FileCheck %s --check-prefixes=CHECK,EXACT
// RUN: vyre-opt %s --split-input-file --vyre-canonicalize=keep-effects=true \
// RUN:   | FileCheck %s --check-prefixes=CHECK,SAFE

// Shorter names come first.
// CHECK-LABEL: module @buffers {
// CHECK: name = "b"
// CHECK: name = "z"
// CHECK: name = "aa"
module @buffers {
  "vyre.program"() ({
    %aa = "vyre.buffer"() {name = "aa", access = "read_write"} : () -> !vyre.buf<ui32>
    %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<ui32>
    %z = "vyre.buffer"() {name = "z", access = "read_write"} : () -> !vyre.buf<ui32>
    gpu.yield
  }) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()
}

// -----

// A block that declares nothing dissolves, even if a list inside it does.
// CHECK-LABEL: module @blocks {
// CHECK-NOT: vyre.block
// CHECK: vyre.if
// CHECK: vyre.let
// CHECK-NOT: vyre.block
module @blocks {
  "vyre.program"() ({
    %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
    "vyre.block"() ({
      "vyre.block"() ({
        gpu.yield
      }) : () -> ()
      "vyre.if"(%one) ({
        %x = "vyre.let"(%one) {name = "x"} : (ui32) -> ui32
        gpu.yield
      }, {}) : (ui32) -> ()
      gpu.yield
    }) : () -> ()
    gpu.yield
  }) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()
}

// -----

// A block with a let or a var stays, and so does any region.
// CHECK-LABEL: module @scopes {
// CHECK: vyre.block
// CHECK-NEXT: vyre.let
// CHECK: vyre.block
// CHECK-NEXT: vyre.var
// CHECK: vyre.region
module @scopes {
  "vyre.program"() ({
    %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
    "vyre.block"() ({
      %x = "vyre.let"(%one) : (ui32) -> ui32
      gpu.yield
    }) : () -> ()
    "vyre.block"() ({
      %x = "vyre.var"(%one) : (ui32) -> !vyre.ref<ui32>
      gpu.yield
    }) : () -> ()
    "vyre.region"() ({
      gpu.yield
    }) {generator = "g"} : () -> ()
    gpu.yield
  }) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()
}

// -----

// A literal goes right, but only of an operator that commutes.
// CHECK-LABEL: module @literals {
// CHECK: %[[ONE:.*]] = "vyre.constant"
// CHECK: %[[I:.*]] = "vyre.invocation_id"
// CHECK: "vyre.add"(%[[I]], %[[ONE]])
// CHECK: "vyre.mul"(%[[I]], %[[ONE]])
// CHECK: "vyre.sub"(%[[ONE]], %[[I]])
// CHECK: "vyre.mul_high"(%[[ONE]], %[[I]])
module @literals {
  "vyre.program"() ({
    %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
    %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
    %a = "vyre.add"(%one, %i) : (ui32, ui32) -> ui32
    %b = "vyre.mul"(%i, %one) : (ui32, ui32) -> ui32
    %c = "vyre.sub"(%one, %i) : (ui32, ui32) -> ui32
    %d = "vyre.mul_high"(%one, %i) : (ui32, ui32) -> ui32
    gpu.yield
  }) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()
}

// -----

// Two literals are ordered by their little-endian bytes, so 256 precedes 1.
// CHECK-LABEL: module @literal_keys {
// CHECK: %[[ONE:.*]] = "vyre.constant"() {value = 1 :
// CHECK: %[[BIG:.*]] = "vyre.constant"() {value = 256 :
// CHECK: "vyre.add"(%[[BIG]], %[[ONE]])
// CHECK: "vyre.min"(%[[BIG]], %[[ONE]])
module @literal_keys {
  "vyre.program"() ({
    %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
    %big = "vyre.constant"() {value = 256 : ui32} : () -> ui32
    %a = "vyre.add"(%one, %big) : (ui32, ui32) -> ui32
    %b = "vyre.min"(%big, %one) : (ui32, ui32) -> ui32
    gpu.yield
  }) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()
}

// -----

// A wide literal does not count as one.
// CHECK-LABEL: module @wide_literals {
// CHECK: %[[WIDE:.*]] = "vyre.constant"
// CHECK: %[[X:.*]] = "vyre.let"
// CHECK: "vyre.add"(%[[WIDE]], %[[X]])
module @wide_literals {
  "vyre.program"() ({
    %wide = "vyre.constant"() {value = 1 : ui64} : () -> ui64
    %x = "vyre.let"(%wide) : (ui64) -> ui64
    %a = "vyre.add"(%wide, %x) : (ui64, ui64) -> ui64
    gpu.yield
  }) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()
}

// -----

// Other operands are ordered by key for `bit_xor`, and not for `add`.
// CHECK-LABEL: module @keys {
// CHECK: %[[I:.*]] = "vyre.invocation_id"
// CHECK: %[[L:.*]] = "vyre.local_id"
// CHECK: "vyre.bit_xor"(%[[I]], %[[L]])
// CHECK: "vyre.add"(%[[L]], %[[I]])
module @keys {
  "vyre.program"() ({
    %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
    %l = "vyre.local_id"() {axis = 0} : () -> ui32
    %a = "vyre.bit_xor"(%l, %i) : (ui32, ui32) -> ui32
    %b = "vyre.add"(%l, %i) : (ui32, ui32) -> ui32
    gpu.yield
  }) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()
}

// -----

// The exact form reads before it updates. The safe one leaves the atomic first.
// CHECK-LABEL: module @effects {
// EXACT: %[[X:.*]] = "vyre.load"
// CHECK: %[[OLD:.*]] = "vyre.atomic"
// SAFE: %[[X:.*]] = "vyre.load"
// EXACT: "vyre.eq"(%[[X]], %[[OLD]])
// SAFE: "vyre.eq"(%[[OLD]], %[[X]])
module @effects {
  "vyre.program"() ({
    %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<ui32>
    %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
    %old = "vyre.atomic"(%b, %one, %one) {op = "add"} : (!vyre.buf<ui32>, ui32, ui32) -> ui32
    %x = "vyre.load"(%b, %one) : (!vyre.buf<ui32>, ui32) -> ui32
    %same = "vyre.eq"(%old, %x) : (ui32, ui32) -> i1
    gpu.yield
  }) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()
}

// -----

// No atomic is moved past a statement.
// CHECK-LABEL: module @statements_between {
// CHECK: vyre.atomic
// CHECK-NEXT: vyre.barrier
module @statements_between {
  "vyre.program"() ({
    %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<ui32>
    %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
    %old = "vyre.atomic"(%b, %one, %one) {op = "add"} : (!vyre.buf<ui32>, ui32, ui32) -> ui32
    "vyre.barrier"() : () -> ()
    %x = "vyre.load"(%b, %one) : (!vyre.buf<ui32>, ui32) -> ui32
    %same = "vyre.eq"(%old, %x) : (ui32, ui32) -> i1
    gpu.yield
  }) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()
}
