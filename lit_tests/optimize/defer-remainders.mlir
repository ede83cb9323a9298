// RUN: vyre-opt %s --vyre-defer-remainders | FileCheck %s

// CHECK-LABEL: module @small_terms
// CHECK-SAME: once in 256 iterations
// CHECK-COUNT-2: scf.for
// CHECK-NOT: arith.remui
// CHECK: scf.yield
// CHECK: arith.remui
module @small_terms attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c1000 = arith.constant 1000 : i32
    %c4096 = arith.constant 4096 : i32
    %c16777000 = arith.constant 16777000 : i32
    %true = arith.constant true
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "input", bytes = 256} : () -> !vyre.words
    %total = scf.for unsigned %k = %c0 to %c4096 step %c1 iter_args(%sum = %c1) -> (i32) : i32 {
      %word = "vyre.fetch"(%x, %k, %true) : (!vyre.words, i32, i1) -> i32
      %item = arith.andi %word, %c16777000 : i32
      %more = arith.addi %sum, %item : i32
      %next = arith.remui %more, %c1000 : i32
      scf.yield %next : i32
    }
    "vyre.write"(%y, %c0, %true, %total) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @large_terms
// CHECK: scf.for
// CHECK-NOT: scf.for
// CHECK: arith.remui
module @large_terms attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c1000 = arith.constant 1000 : i32
    %c4096 = arith.constant 4096 : i32
    %c1073741823 = arith.constant 1073741823 : i32
    %true = arith.constant true
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "input", bytes = 256} : () -> !vyre.words
    %total = scf.for unsigned %k = %c0 to %c4096 step %c1 iter_args(%sum = %c1) -> (i32) : i32 {
      %word = "vyre.fetch"(%x, %k, %true) : (!vyre.words, i32, i1) -> i32
      %item = arith.andi %word, %c1073741823 : i32
      %more = arith.addi %sum, %item : i32
      %next = arith.remui %more, %c1000 : i32
      scf.yield %next : i32
    }
    "vyre.write"(%y, %c0, %true, %total) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @the_loop_shows_each_remainder
// CHECK: scf.for
// CHECK-NOT: scf.for
// CHECK: arith.remui
module @the_loop_shows_each_remainder attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c255 = arith.constant 255 : i32
    %c1000 = arith.constant 1000 : i32
    %c4096 = arith.constant 4096 : i32
    %true = arith.constant true
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "input", bytes = 256} : () -> !vyre.words
    %total = scf.for unsigned %k = %c0 to %c4096 step %c1 iter_args(%sum = %c1) -> (i32) : i32 {
      %word = "vyre.read"(%x, %k, %true) : (!vyre.words, i32, i1) -> i32
      %item = arith.andi %word, %c255 : i32
      %more = arith.addi %sum, %item : i32
      %next = arith.remui %more, %c1000 : i32
      "vyre.write"(%x, %k, %true, %next) : (!vyre.words, i32, i1, i32) -> ()
      scf.yield %next : i32
    }
    "vyre.write"(%y, %c0, %true, %total) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}
