// RUN: vyre-opt %s --vyre-coarsen | FileCheck %s

// An interior thread runs four invocations with no guard. One at the edge runs them one by one.
// CHECK-LABEL: module @element_wise
// CHECK-SAME: each thread runs 4 invocations
// CHECK: vyre.threads = 64 : i64, vyre.x = {divide = 256
// CHECK: scf.if
// CHECK-COUNT-4: "vyre.fetch"({{.*}}, %true)
// CHECK: } else {
// CHECK-NEXT: scf.for
// CHECK: scf.if
// CHECK: vyre.fetch
module @element_wise attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.schedule = {threads = [64], tile = [4]}} {
    %true = arith.constant true
    %i = "vyre.group"() {axis = 0} : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 0} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4000000} : () -> !vyre.words
    %length = "vyre.extent"(%x) {unit = 4} : (!vyre.words) -> i32
    %in_x = arith.cmpi ult, %i, %length : i32
    %word = "vyre.fetch"(%x, %i, %in_x) : (!vyre.words, i32, i1) -> i32
    "vyre.write"(%y, %i, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// The blocks fit exactly, so there is no edge. The four rows of a tile share their loads.
// CHECK-LABEL: module @a_tile_on_two_axes
// CHECK: vyre.x = {divide = 16 : i64, least = 4 : i64, most = 4 : i64}, vyre.y = {divide = 32 : i64, least = 2
// CHECK-NOT: scf.if
// CHECK-COUNT-2: vyre.fetch
// CHECK-NOT: vyre.fetch
// CHECK-COUNT-8: vyre.write
module @a_tile_on_two_axes attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 64, most = 64}, vyre.y = {least = 64, most = 64}, vyre.schedule = {threads = [8, 8], tile = [2, 4]}} {
    %true = arith.constant true
    %c64 = arith.constant 64 : i32
    %column = "vyre.group"() {axis = 0} : () -> i32
    %row = "vyre.group"() {axis = 1} : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 256} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 16384} : () -> !vyre.words
    %word = "vyre.fetch"(%x, %column, %true) : (!vyre.words, i32, i1) -> i32
    %first = arith.muli %row, %c64 : i32
    %at = arith.addi %first, %column : i32
    "vyre.write"(%y, %at, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// Two invocations run one loop, and load its operand once. So do those of the last tile, which is
// moved back from the edge, and stores only for the invocation that is its own.
// CHECK-LABEL: module @loops_are_fused
// CHECK: arith.minui %{{.*}}, %c999_i32
// CHECK-NOT: scf.if
// CHECK: scf.for {{.*}} -> (i32, i32)
// CHECK-NEXT: vyre.fetch
// CHECK-NEXT: arith.muli
// CHECK-NEXT: arith.muli
// CHECK-NEXT: scf.yield
// CHECK-COUNT-2: "vyre.write"(%{{[a-z]+}}, %{{[0-9]+}}, %{{[0-9]+}},
// CHECK-NEXT: return
module @loops_are_fused attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 1001, most = 1001}, vyre.schedule = {threads = [64], tile = [2]}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c64 = arith.constant 64 : i32
    %i = "vyre.group"() {axis = 0} : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 256} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4004} : () -> !vyre.words
    %result = scf.for unsigned %k = %c0 to %c64 step %c1 iter_args(%hash = %i) -> (i32) : i32 {
      %word = "vyre.fetch"(%x, %k, %true) : (!vyre.words, i32, i1) -> i32
      %next = arith.muli %hash, %word : i32
      scf.yield %next : i32
    }
    "vyre.write"(%y, %i, %true, %result) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @invocations_meet_at_one_barrier
// CHECK: vyre.threads = 64
// CHECK-COUNT-4: vyre.write
// CHECK-NEXT: vyre.sync
// CHECK-NOT: vyre.sync
module @invocations_meet_at_one_barrier attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 256, vyre.x = {least = 1, most = 1}, vyre.schedule = {threads = [64], tile = [4]}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %lane = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 1024} : () -> !vyre.words
    %tile = "vyre.shared"() {count = 256} : () -> !vyre.words
    "vyre.write"(%tile, %lane, %true, %lane) : (!vyre.words, i32, i1, i32) -> ()
    "vyre.sync"() : () -> ()
    %word = "vyre.read"(%tile, %c0, %true) : (!vyre.words, i32, i1) -> i32
    "vyre.write"(%y, %lane, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @no_schedule
// CHECK: vyre.threads = 1
// CHECK: vyre.write
// CHECK-NOT: vyre.write
module @no_schedule attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1} {
    %true = arith.constant true
    %i = "vyre.group"() {axis = 0} : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4000000} : () -> !vyre.words
    "vyre.write"(%y, %i, %true, %i) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}
