// RUN: vyre-opt %s --vyre-relay-loops | FileCheck %s

// CHECK-LABEL: module @a_serial_hash
// CHECK-SAME: 64 helpers load for each thread's serial loop
// CHECK: vyre.threads = 64
// CHECK: "vyre.shared"
// CHECK: vyre.fetch
// CHECK: vyre.sync
// CHECK: vyre.read
// CHECK: arith.xori
module @a_serial_hash attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c31 = arith.constant 31 : i32
    %c4096 = arith.constant 4096 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4} : () -> !vyre.words
    %result = scf.for unsigned %i = %c0 to %c4096 step %c1 iter_args(%hash = %c0) -> (i32) : i32 {
      %word = "vyre.fetch"(%x, %i, %true) : (!vyre.words, i32, i1) -> i32
      %mixed = arith.xori %hash, %word : i32
      %next = arith.muli %mixed, %c31 : i32
      scf.yield %next : i32
    }
    "vyre.write"(%y, %c0, %true, %result) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// A helper passes on the loaded condition. Whether a thread is the first is for each to decide.
// CHECK-LABEL: module @only_the_first_stores
// CHECK: %[[IS_FIRST:.*]] = arith.cmpi eq
// CHECK: vyre.sync
// CHECK: vyre.read
// CHECK: %[[MASK:.*]] = arith.andi %[[IS_FIRST]],
// CHECK: "vyre.update"({{.*}}, %[[MASK]],
module @only_the_first_stores attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c7 = arith.constant 7 : i32
    %c4096 = arith.constant 4096 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 16384} : () -> !vyre.words
    scf.for unsigned %i = %c0 to %c4096 step %c1 : i32 {
      %word = "vyre.fetch"(%x, %i, %true) : (!vyre.words, i32, i1) -> i32
      %is_small = arith.cmpi ult, %word, %c7 : i32
      %old = "vyre.update"(%y, %i, %is_small, %c1) {kind = "add"} : (!vyre.words, i32, i1, i32) -> i32
    }
    return
  }
}

// Each index is the word loaded before it, so nothing can be loaded ahead.
// CHECK-LABEL: module @a_chain_of_pointers
// CHECK-NOT: vyre.shared
module @a_chain_of_pointers attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c4096 = arith.constant 4096 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4} : () -> !vyre.words
    %result = scf.for unsigned %i = %c0 to %c4096 step %c1 iter_args(%at = %c0) -> (i32) : i32 {
      %next = "vyre.fetch"(%x, %at, %true) : (!vyre.words, i32, i1) -> i32
      scf.yield %next : i32
    }
    "vyre.write"(%y, %c0, %true, %result) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @in_place
// CHECK-SAME: no helpers, because it stores what its thread reads
// CHECK-NOT: vyre.shared
module @in_place attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c4096 = arith.constant 4096 : i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 16384} : () -> !vyre.words
    %result = scf.for unsigned %i = %c0 to %c4096 step %c1 iter_args(%sum = %c0) -> (i32) : i32 {
      %word = "vyre.read"(%y, %i, %true) : (!vyre.words, i32, i1) -> i32
      %next = arith.addi %sum, %word : i32
      "vyre.write"(%y, %i, %true, %next) : (!vyre.words, i32, i1, i32) -> ()
      scf.yield %next : i32
    }
    return
  }
}
