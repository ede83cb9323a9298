// RUN: vyre-opt %s --vyre-privatize-atomics | FileCheck %s

// CHECK-LABEL: module @a_histogram
// CHECK-SAME: 256 accumulators live in workgroup memory
// CHECK: vyre.x = {least = 32 : i64, most = 32 : i64}
// CHECK: %[[BINS:.*]] = "vyre.shared"() {count = 256
// CHECK: scf.for
// CHECK: "vyre.update"(%[[BINS]],
// CHECK: vyre.sync
// CHECK: "vyre.read"(%[[BINS]],
module @a_histogram attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 256, vyre.x = {least = 4096, most = 4096}} {
    %true = arith.constant true
    %c1 = arith.constant 1 : i32
    %c255 = arith.constant 255 : i32
    %c256 = arith.constant 256 : i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %lane = "vyre.lane"() : () -> i32
    %first = arith.muli %group, %c256 : i32
    %id = arith.addi %first, %lane : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 4194304} : () -> !vyre.words
    %counts = "vyre.binding"() {buffer = "counts", role = "output", bytes = 1024} : () -> !vyre.words
    %word = "vyre.fetch"(%x, %id, %true) : (!vyre.words, i32, i1) -> i32
    %bin = arith.andi %word, %c255 : i32
    %old = "vyre.update"(%counts, %bin, %true, %c1) {kind = "add"} : (!vyre.words, i32, i1, i32) -> i32
    return
  }
}

// One bin is cheap to merge, so many short workgroups share the work.
// CHECK-LABEL: module @a_sum
// CHECK: vyre.x = {least = 1024 : i64, most = 1024 : i64}
// CHECK: %[[TOTAL:.*]] = "vyre.shared"() {count = 1
// CHECK: scf.for
// CHECK: "vyre.update"(%[[TOTAL]],
module @a_sum attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 256, vyre.x = {least = 65536, most = 65536}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %sum = "vyre.binding"() {buffer = "sum", role = "output", bytes = 4} : () -> !vyre.words
    %old = "vyre.update"(%sum, %c0, %true, %group) {kind = "add"} : (!vyre.words, i32, i1, i32) -> i32
    return
  }
}

// CHECK-LABEL: module @the_result_is_used
// CHECK-NOT: vyre.shared
module @the_result_is_used attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 256, vyre.x = {least = 4096, most = 4096}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c256 = arith.constant 256 : i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %lane = "vyre.lane"() : () -> i32
    %first = arith.muli %group, %c256 : i32
    %id = arith.addi %first, %lane : i32
    %next = "vyre.binding"() {buffer = "next", role = "output", bytes = 4} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4194304} : () -> !vyre.words
    %ticket = "vyre.update"(%next, %c0, %true, %c1) {kind = "add"} : (!vyre.words, i32, i1, i32) -> i32
    "vyre.write"(%y, %id, %true, %ticket) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @two_kinds_do_not_commute
// CHECK-NOT: vyre.shared
module @two_kinds_do_not_commute attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 256, vyre.x = {least = 4096, most = 4096}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c256 = arith.constant 256 : i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %lane = "vyre.lane"() : () -> i32
    %first = arith.muli %group, %c256 : i32
    %id = arith.addi %first, %lane : i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4} : () -> !vyre.words
    %before = "vyre.update"(%y, %c0, %true, %c1) {kind = "add"} : (!vyre.words, i32, i1, i32) -> i32
    %after = "vyre.update"(%y, %c0, %true, %id) {kind = "xor"} : (!vyre.words, i32, i1, i32) -> i32
    return
  }
}

// CHECK-LABEL: module @too_many_bins
// CHECK-SAME: 'counts' is too long for workgroup memory
// CHECK-NOT: vyre.shared
module @too_many_bins attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 256, vyre.x = {least = 4096, most = 4096}} {
    %true = arith.constant true
    %c1 = arith.constant 1 : i32
    %c256 = arith.constant 256 : i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %lane = "vyre.lane"() : () -> i32
    %first = arith.muli %group, %c256 : i32
    %id = arith.addi %first, %lane : i32
    %counts = "vyre.binding"() {buffer = "counts", role = "output", bytes = 4194304} : () -> !vyre.words
    %old = "vyre.update"(%counts, %id, %true, %c1) {kind = "add"} : (!vyre.words, i32, i1, i32) -> i32
    return
  }
}

// Each half of the word gets a bin of its own. Merging floats is costly, so workgroups are few.
// CHECK-LABEL: module @two_narrow_floats
// CHECK: vyre.x = {least = 32 : i64, most = 32 : i64}
// CHECK-COUNT-2: "vyre.shared"() {count = 1
// CHECK: scf.for
// CHECK-COUNT-2: {kind = "fadd", partial}
// CHECK: vyre.sync
// CHECK-DAG: {element = "bf16", kind = "fadd", position = 0
// CHECK-DAG: {element = "bf16", kind = "fadd", position = 1
module @two_narrow_floats attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 256, vyre.x = {least = 65536, most = 65536}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %sums = "vyre.binding"() {buffer = "sums", role = "output", bytes = 4} : () -> !vyre.words
    %low = "vyre.update"(%sums, %c0, %true, %group) {kind = "fadd", element = "bf16"} : (!vyre.words, i32, i1, i32) -> i32
    %high = "vyre.update"(%sums, %c0, %true, %group) {kind = "fadd", element = "bf16", position = 1} : (!vyre.words, i32, i1, i32) -> i32
    return
  }
}
