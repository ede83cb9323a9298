// RUN: vyre-opt %s --vyre-promote-words | FileCheck %s

// CHECK-LABEL: module @a_float_sum
// CHECK: %[[FIRST:.*]] = "vyre.flush"
// CHECK: %[[RUNS:.*]] = arith.cmpi ugt
// CHECK: scf.for {{.*}} iter_args(%[[SUM:.*]] = %[[FIRST]]) -> (f32)
// CHECK-NEXT: arith.uitofp
// CHECK-NEXT: arith.addf %[[SUM]]
// CHECK-NEXT: vyre.flush
// CHECK-NEXT: scf.yield
// CHECK: arith.cmpf uno
// CHECK: "vyre.write"(%{{.*}}, %{{.*}}, %[[RUNS]],
module @a_float_sum attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %true = arith.constant true
    %lane = "vyre.lane"() : () -> i32
    %nan = arith.constant 2143289344 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "input", bytes = 256} : () -> !vyre.words
    %n = "vyre.fetch"(%x, %c0, %true) : (!vyre.words, i32, i1) -> i32
    scf.for unsigned %k = %c0 to %n step %c1 : i32 {
      %word = "vyre.read"(%y, %lane, %true) : (!vyre.words, i32, i1) -> i32
      %raw = arith.bitcast %word : i32 to f32
      %old = "vyre.flush"(%raw) : (f32) -> f32
      %term = arith.uitofp %k : i32 to f32
      %sum = arith.addf %old, %term : f32
      %new = "vyre.flush"(%sum) : (f32) -> f32
      %bits = arith.bitcast %new : f32 to i32
      %is_nan = arith.cmpf uno, %new, %new : f32
      %stored = arith.select %is_nan, %nan, %bits : i32
      "vyre.write"(%y, %lane, %true, %stored) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}

// CHECK-LABEL: module @a_store_before_the_loop_gives_the_first_value
// CHECK-NOT: vyre.read
// CHECK-NOT: vyre.write
// CHECK: %[[SUM:.*]] = scf.for {{.*}} = %c7_i32)
// CHECK: scf.yield
// CHECK: "vyre.write"(%{{.*}}, %true, %[[SUM]])
module @a_store_before_the_loop_gives_the_first_value attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c7 = arith.constant 7 : i32
    %true = arith.constant true
    %lane = "vyre.lane"() : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "input", bytes = 256} : () -> !vyre.words
    %n = "vyre.fetch"(%x, %c0, %true) : (!vyre.words, i32, i1) -> i32
    "vyre.write"(%y, %lane, %true, %c7) : (!vyre.words, i32, i1, i32) -> ()
    scf.for unsigned %k = %c0 to %n step %c1 : i32 {
      %old = "vyre.read"(%y, %lane, %true) : (!vyre.words, i32, i1) -> i32
      %new = arith.addi %old, %k : i32
      "vyre.write"(%y, %lane, %true, %new) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}

// CHECK-LABEL: module @an_index_that_its_branch_decides
// CHECK: %[[LAST:.*]]:2 = scf.for
// CHECK: %[[MORE:.*]] = arith.cmpi ugt, %[[ITEM:.*]], %[[BEST:.*]] : i32
// CHECK-NEXT: arith.maxui %[[ITEM]], %[[BEST]]
// CHECK-NEXT: arith.select %[[MORE]], %c1_i32
// CHECK-NEXT: scf.yield
// CHECK: %[[STORED:.*]] = arith.cmpi ne, %[[LAST]]#1
// CHECK: "vyre.write"(%{{.*}}, %[[STORED]], %[[LAST]]#0)
module @an_index_that_its_branch_decides attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c100 = arith.constant 100 : i32
    %true = arith.constant true
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "input", bytes = 256} : () -> !vyre.words
    scf.for unsigned %k = %c0 to %c100 step %c1 : i32 {
      %item = "vyre.fetch"(%x, %k, %true) : (!vyre.words, i32, i1) -> i32
      %best = "vyre.read"(%y, %c0, %true) : (!vyre.words, i32, i1) -> i32
      %more = arith.cmpi ugt, %item, %best : i32
      %less = arith.xori %more, %true : i1
      %index = arith.extui %less : i1 to i32
      %inside = arith.cmpi ult, %index, %c1 : i32
      scf.if %inside {
        "vyre.write"(%y, %index, %true, %item) : (!vyre.words, i32, i1, i32) -> ()
      }
    }
    return
  }
}

// CHECK-LABEL: module @a_branch_guards_every_access
// CHECK: %[[INSIDE:.*]] = arith.cmpi ult, %[[INDEX:.*]], %
// CHECK: "vyre.read"(%{{.*}}, %[[INDEX]], %[[INSIDE]])
// CHECK: scf.for
module @a_branch_guards_every_access attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c7 = arith.constant 7 : i32
    %c100 = arith.constant 100 : i32
    %true = arith.constant true
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "input", bytes = 256} : () -> !vyre.words
    %n = "vyre.fetch"(%x, %c0, %true) : (!vyre.words, i32, i1) -> i32
    scf.for unsigned %k = %c0 to %c100 step %c1 : i32 {
      %sum = arith.addi %n, %k : i32
      %small = arith.cmpi ult, %sum, %c7 : i32
      scf.if %small {
        "vyre.write"(%y, %n, %true, %k) : (!vyre.words, i32, i1, i32) -> ()
      }
    }
    return
  }
}

// CHECK-LABEL: module @another_index_may_be_the_same
// CHECK: scf.for
// CHECK-NEXT: vyre.read
// CHECK: vyre.write
// CHECK: }
module @another_index_may_be_the_same attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %true = arith.constant true
    %lane = "vyre.lane"() : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "input", bytes = 256} : () -> !vyre.words
    %n = "vyre.fetch"(%x, %c0, %true) : (!vyre.words, i32, i1) -> i32
    scf.for unsigned %k = %c0 to %n step %c1 : i32 {
      %old = "vyre.read"(%y, %lane, %true) : (!vyre.words, i32, i1) -> i32
      %new = arith.addi %old, %k : i32
      "vyre.write"(%y, %lane, %true, %new) : (!vyre.words, i32, i1, i32) -> ()
      "vyre.write"(%y, %k, %true, %k) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}

// CHECK-LABEL: module @a_barrier_shows_the_word_to_others
// CHECK: scf.for
// CHECK-NEXT: vyre.read
// CHECK: vyre.write
// CHECK: }
module @a_barrier_shows_the_word_to_others attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %true = arith.constant true
    %lane = "vyre.lane"() : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "input", bytes = 256} : () -> !vyre.words
    %n = "vyre.fetch"(%x, %c0, %true) : (!vyre.words, i32, i1) -> i32
    scf.for unsigned %k = %c0 to %n step %c1 : i32 {
      %old = "vyre.read"(%y, %lane, %true) : (!vyre.words, i32, i1) -> i32
      %new = arith.addi %old, %k : i32
      "vyre.write"(%y, %lane, %true, %new) : (!vyre.words, i32, i1, i32) -> ()
      "vyre.sync"() : () -> ()
    }
    return
  }
}
