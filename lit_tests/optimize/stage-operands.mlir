// RUN: vyre-opt %s --vyre-stage-operands | FileCheck %s

// A block of 16 by 8 invocations needs 8 words of `a` and 16 of `b` for each iteration. So for a
// chunk of 8, each of the 64 threads loads one word of `a` and two of `b`.
// CHECK-LABEL: module @a_product
// CHECK-SAME: 2 operands of a loop are in workgroup memory
// CHECK-COUNT-2: "vyre.shared"
// CHECK: scf.for
// CHECK-COUNT-3: vyre.fetch
// CHECK-NOT: vyre.fetch
// CHECK: vyre.sync
// CHECK-NEXT: scf.for
// CHECK-NOT: vyre.fetch
// CHECK-COUNT-3: vyre.read
// CHECK-COUNT-2: arith.addf
// CHECK: vyre.sync
// CHECK-NEXT: scf.yield
module @a_product attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 64, most = 64}, vyre.y = {least = 64, most = 64}, vyre.schedule = {threads = [8, 8], tile = [2, 1], chunk = 8}} {
    %true = arith.constant true
    %zero = arith.constant 0.0 : f32
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c64 = arith.constant 64 : i32
    %column = "vyre.group"() {axis = 0} : () -> i32
    %row = "vyre.group"() {axis = 1} : () -> i32
    %a = "vyre.binding"() {buffer = "a", role = "input", bytes = 16384} : () -> !vyre.words
    %b = "vyre.binding"() {buffer = "b", role = "input", bytes = 16384} : () -> !vyre.words
    %out = "vyre.binding"() {buffer = "out", role = "output", bytes = 16384} : () -> !vyre.words
    %first = arith.muli %row, %c64 : i32
    %total = scf.for unsigned %k = %c0 to %c64 step %c1 iter_args(%sum = %zero) -> (f32) : i32 {
      %in_a = arith.addi %first, %k : i32
      %above = arith.muli %k, %c64 : i32
      %in_b = arith.addi %above, %column : i32
      %left = "vyre.fetch"(%a, %in_a, %true) : (!vyre.words, i32, i1) -> i32
      %right = "vyre.fetch"(%b, %in_b, %true) : (!vyre.words, i32, i1) -> i32
      %both = arith.andi %left, %right : i32
      %term = arith.bitcast %both : i32 to f32
      %next = arith.addf %sum, %term : f32
      scf.yield %next : f32
    }
    %at = arith.addi %first, %column : i32
    %word = arith.bitcast %total : f32 to i32
    "vyre.write"(%out, %at, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @nothing_in_common
// CHECK-NOT: vyre.shared
module @nothing_in_common attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 64, most = 64}, vyre.schedule = {threads = [64], chunk = 8}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c64 = arith.constant 64 : i32
    %i = "vyre.group"() {axis = 0} : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 512} : () -> !vyre.words
    %out = "vyre.binding"() {buffer = "out", role = "output", bytes = 256} : () -> !vyre.words
    %total = scf.for unsigned %k = %c0 to %c64 step %c1 iter_args(%sum = %c0) -> (i32) : i32 {
      %at = arith.addi %i, %k : i32
      %word = "vyre.fetch"(%x, %at, %true) : (!vyre.words, i32, i1) -> i32
      %next = arith.addi %sum, %word : i32
      scf.yield %next : i32
    }
    "vyre.write"(%out, %i, %true, %total) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// The threads would not reach the barriers together.
// CHECK-LABEL: module @loops_of_different_lengths
// CHECK-NOT: vyre.shared
module @loops_of_different_lengths attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 64, most = 64}, vyre.schedule = {threads = [64], chunk = 8}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %i = "vyre.group"() {axis = 0} : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 256} : () -> !vyre.words
    %out = "vyre.binding"() {buffer = "out", role = "output", bytes = 256} : () -> !vyre.words
    %total = scf.for unsigned %k = %c0 to %i step %c1 iter_args(%sum = %c0) -> (i32) : i32 {
      %word = "vyre.fetch"(%x, %k, %true) : (!vyre.words, i32, i1) -> i32
      %next = arith.addi %sum, %word : i32
      scf.yield %next : i32
    }
    "vyre.write"(%out, %i, %true, %total) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}
