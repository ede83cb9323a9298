// RUN: vyre-opt %s --vyre-share-loops | FileCheck %s

// The squares are computed in parallel, and the first sharer adds them in order.
// CHECK-LABEL: module @a_float_sum
// CHECK-SAME: 4 threads make the terms of an ordered loop
// CHECK: vyre.threads = 8
// CHECK: %[[IS_FIRST:.*]] = arith.cmpi eq, %{{.*}}, %c0_i32
// CHECK: scf.for
// CHECK: vyre.fetch
// CHECK: arith.mulf
// CHECK: "vyre.write"(%[[TERMS:[0-9]+]],
// CHECK-NEXT: vyre.sync
// CHECK: %[[COUNT:.*]] = arith.select %[[IS_FIRST]], %{{.*}}, %c0_i32
// CHECK-NEXT: scf.for {{.*}} to %[[COUNT]]
// CHECK: "vyre.read"(%[[TERMS]],
// CHECK: arith.addf
// CHECK: vyre.sync
// CHECK-NOT: arith.addf
// CHECK: %[[MASK:.*]] = arith.andi %{{.*}}, %[[IS_FIRST]]
// CHECK-NEXT: "vyre.write"({{.*}}, %[[MASK]],
module @a_float_sum attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.schedule = {threads = [2], sharers = 4}} {
    %true = arith.constant true
    %zero = arith.constant 0.0 : f32
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c64 = arith.constant 64 : i32
    %row = "vyre.group"() {axis = 0} : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 0} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4096} : () -> !vyre.words
    %first = arith.muli %row, %c64 : i32
    %total = scf.for unsigned %k = %c0 to %c64 step %c1 iter_args(%sum = %zero) -> (f32) : i32 {
      %at = arith.addi %first, %k : i32
      %word = "vyre.fetch"(%x, %at, %true) : (!vyre.words, i32, i1) -> i32
      %value = arith.bitcast %word : i32 to f32
      %square = arith.mulf %value, %value : f32
      %next = arith.addf %sum, %square : f32
      scf.yield %next : f32
    }
    %result = arith.bitcast %total : f32 to i32
    "vyre.write"(%y, %row, %true, %result) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// Only the first sharer starts from 7, and only it stores.
// CHECK-LABEL: module @an_integer_total
// CHECK-SAME: 4 threads divide a loop
// CHECK: %[[IS_FIRST:.*]] = arith.cmpi eq
// CHECK: %[[START:.*]] = arith.select %[[IS_FIRST]], %c7_i32, %c0_i32
// CHECK: scf.for {{.*}} to %c16_i32 {{.*}} = %[[START]])
// CHECK-NOT: vyre.sync
// CHECK-COUNT-2: vyre.exchange
// CHECK-NEXT: %[[TOTAL:.*]] = arith.addi
// CHECK-NEXT: "vyre.write"({{.*}}, %[[IS_FIRST]], %[[TOTAL]])
module @an_integer_total attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.schedule = {sharers = 4}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c7 = arith.constant 7 : i32
    %c64 = arith.constant 64 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 256} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4} : () -> !vyre.words
    %total = scf.for unsigned %k = %c0 to %c64 step %c1 iter_args(%sum = %c7) -> (i32) : i32 {
      %word = "vyre.fetch"(%x, %k, %true) : (!vyre.words, i32, i1) -> i32
      %next = arith.addi %sum, %word : i32
      scf.yield %next : i32
    }
    "vyre.write"(%y, %c0, %true, %total) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// The loop also carries when its maximum last changed, which settles ties.
// CHECK-LABEL: module @the_place_of_a_maximum
// CHECK-SAME: 2 threads divide a loop
// CHECK: %[[OURS:.*]]:3 = scf.for
// CHECK-COUNT-2: vyre.exchange
// CHECK-NEXT: %[[WHEN:.*]] = "vyre.exchange"(%[[OURS]]#2,
// CHECK-NEXT: arith.cmpi ult, %[[OURS]]#2, %[[WHEN]]
// CHECK-COUNT-2: arith.cmpf ogt
module @the_place_of_a_maximum attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.schedule = {sharers = 2}} {
    %true = arith.constant true
    %zero = arith.constant 0.0 : f32
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c64 = arith.constant 64 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 256} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4} : () -> !vyre.words
    %found:2 = scf.for unsigned %k = %c0 to %c64 step %c1 iter_args(%best = %zero, %place = %c0) -> (f32, i32) : i32 {
      %word = "vyre.fetch"(%x, %k, %true) : (!vyre.words, i32, i1) -> i32
      %value = arith.bitcast %word : i32 to f32
      %wins = arith.cmpf ogt, %value, %best : f32
      %new_best = arith.select %wins, %value, %best : f32
      %new_place = arith.select %wins, %k, %place : i32
      scf.yield %new_best, %new_place : f32, i32
    }
    "vyre.write"(%y, %c0, %true, %found#1) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// Both rows of a workgroup take as many chunks as the longer, and load nothing past their own end.
// The terms pass by shuffles.
// CHECK-LABEL: module @ragged_rows
// CHECK-SAME: an ordered loop
// CHECK: %[[THEIRS:.*]] = "vyre.exchange"(%[[OURS:[0-9]+]],
// CHECK-NEXT: %[[CHUNKS:.*]] = arith.maxui %[[OURS]], %[[THEIRS]]
// CHECK-NEXT: scf.for {{.*}} to %[[CHUNKS]]
// CHECK: %[[EXISTS:.*]] = arith.cmpi ult
// CHECK: "vyre.fetch"({{.*}}, %[[EXISTS]])
// CHECK-COUNT-4: vyre.exchange
// CHECK-COUNT-4: arith.muli
// CHECK-NOT: vyre.sync
module @ragged_rows attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 64, most = 64}, vyre.schedule = {threads = [2], sharers = 4}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %row = "vyre.group"() {axis = 0} : () -> i32
    %lengths = "vyre.binding"() {buffer = "lengths", role = "input", bytes = 256} : () -> !vyre.words
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 0} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    %length = "vyre.fetch"(%lengths, %row, %true) : (!vyre.words, i32, i1) -> i32
    %result = scf.for unsigned %k = %c0 to %length step %c1 iter_args(%hash = %c1) -> (i32) : i32 {
      %word = "vyre.fetch"(%x, %k, %true) : (!vyre.words, i32, i1) -> i32
      %mixed = arith.xori %hash, %word : i32
      %next = arith.muli %mixed, %hash : i32
      scf.yield %next : i32
    }
    "vyre.write"(%y, %row, %true, %result) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// All sharers read the first word before any of them changes it.
// CHECK-LABEL: module @in_place
// CHECK-SAME: 4 threads divide a loop
// CHECK: vyre.read
// CHECK-NEXT: vyre.sync
// CHECK-NEXT: scf.for {{.*}} to %c16_i32
// CHECK: vyre.read
// CHECK: vyre.write
// CHECK-NEXT: }
// CHECK-NEXT: vyre.sync
module @in_place attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.schedule = {sharers = 4}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c64 = arith.constant 64 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 256} : () -> !vyre.words
    %scale = "vyre.read"(%x, %c0, %true) : (!vyre.words, i32, i1) -> i32
    scf.for unsigned %k = %c0 to %c64 step %c1 : i32 {
      %word = "vyre.read"(%x, %k, %true) : (!vyre.words, i32, i1) -> i32
      %scaled = arith.muli %word, %scale : i32
      "vyre.write"(%x, %k, %true, %scaled) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}

// The loads are shared, but the first sharer makes all the stores, in order.
// CHECK-LABEL: module @the_last_store_wins
// CHECK-SAME: an ordered loop
// CHECK: %[[IS_FIRST:.*]] = arith.cmpi eq
// CHECK: vyre.fetch
// CHECK: vyre.sync
// CHECK: scf.for
// CHECK: %[[WORD:.*]] = "vyre.read"
// CHECK-NEXT: "vyre.write"({{.*}}, %[[IS_FIRST]], %[[WORD]])
module @the_last_store_wins attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.schedule = {sharers = 4}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c64 = arith.constant 64 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 256} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4} : () -> !vyre.words
    scf.for unsigned %k = %c0 to %c64 step %c1 : i32 {
      %word = "vyre.fetch"(%x, %k, %true) : (!vyre.words, i32, i1) -> i32
      "vyre.write"(%y, %c0, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}

// Atomics commute, so each sharer makes its own, and no thread waits for another.
// CHECK-LABEL: module @edges_of_a_vertex
// CHECK-SAME: 4 threads divide a loop
// CHECK-NOT: vyre.sync
// CHECK: %[[EXISTS:.*]] = arith.cmpi ult
// CHECK: "vyre.update"({{.*}}, %[[EXISTS]], %c1_i32)
// CHECK-NOT: vyre.sync
module @edges_of_a_vertex attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 64, most = 64}, vyre.schedule = {threads = [16], sharers = 4}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %vertex = "vyre.group"() {axis = 0} : () -> i32
    %degrees = "vyre.binding"() {buffer = "degrees", role = "input", bytes = 256} : () -> !vyre.words
    %marks = "vyre.binding"() {buffer = "marks", role = "output", bytes = 4096} : () -> !vyre.words
    %degree = "vyre.fetch"(%degrees, %vertex, %true) : (!vyre.words, i32, i1) -> i32
    scf.for unsigned %edge = %c0 to %degree step %c1 : i32 {
      %old = "vyre.update"(%marks, %edge, %true, %c1) {kind = "or"} : (!vyre.words, i32, i1, i32) -> i32
    }
    return
  }
}
