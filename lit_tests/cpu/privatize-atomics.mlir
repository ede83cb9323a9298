// RUN: vyre-opt %s --vyre-privatize-atomics | FileCheck %s

module attributes {vyre.target = {kind = "cpu", compute_units = 4, max_shared_bytes = 67108864}} {
  // Only a launch that does not copy the whole buffer makes atomics on the buffer itself.
  // CHECK-LABEL: module @a_buffer_of_any_size
  // CHECK-SAME: each core has a copy of up to 2,097,152 accumulators
  // CHECK: vyre.x = {most = 4 : i64}, vyre.y = {most = 1 : i64}, vyre.z = {most = 1 : i64}
  // CHECK: %[[BINS:.*]] = "vyre.shared"() {count = 2097152
  // CHECK: "vyre.update"(%[[BINS]],
  // CHECK: scf.if
  // CHECK-NEXT: "vyre.update"
  // CHECK-NEXT: vyre.seldom
  // CHECK: "vyre.read"(%[[BINS]],
  module @a_buffer_of_any_size attributes {vyre.kernel} {
    func.func @stage() attributes {vyre.threads = 256} {
      %true = arith.constant true
      %lane = "vyre.lane"() : () -> i32
      %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 1024} : () -> !vyre.words
      %sums = "vyre.binding"() {buffer = "sums", role = "input", bytes = 0} : () -> !vyre.words
      %bin = "vyre.fetch"(%x, %lane, %true) : (!vyre.words, i32, i1) -> i32
      %length = "vyre.extent"(%sums) {unit = 4} : (!vyre.words) -> i32
      %inside = arith.cmpi ult, %bin, %length : i32
      %old = "vyre.update"(%sums, %bin, %inside, %lane) {kind = "add"} : (!vyre.words, i32, i1, i32) -> i32
      return
    }
  }

  // CHECK-LABEL: module @every_thread_has_the_same_index
  // CHECK-SAME: 1,024 accumulators live in workgroup memory
  module @every_thread_has_the_same_index attributes {vyre.kernel} {
    func.func @stage() attributes {vyre.threads = 256} {
      %true = arith.constant true
      %c0 = arith.constant 0 : i32
      %lane = "vyre.lane"() : () -> i32
      %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 4} : () -> !vyre.words
      %sums = "vyre.binding"() {buffer = "sums", role = "input", bytes = 0} : () -> !vyre.words
      %bin = "vyre.fetch"(%x, %c0, %true) : (!vyre.words, i32, i1) -> i32
      %old = "vyre.update"(%sums, %bin, %true, %lane) {kind = "add"} : (!vyre.words, i32, i1, i32) -> i32
      return
    }
  }
}
