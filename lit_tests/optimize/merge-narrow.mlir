// RUN: vyre-opt %s --vyre-merge-narrow | FileCheck %s

// Bytes 4t and 4t + 1 lie in one word, at known places.
// CHECK-LABEL: module @neighbouring_bytes
// CHECK: %[[WORD:.*]] = "vyre.fetch"
// CHECK-NOT: vyre.fetch
// CHECK: "vyre.write"(%{{.*}}, %c1_i32, %true,
module @neighbouring_bytes attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %true = arith.constant true
    %c1 = arith.constant 1 : i32
    %c2 = arith.constant 2 : i32
    %c3 = arith.constant 3 : i32
    %c4 = arith.constant 4 : i32
    %t = "vyre.lane"() : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 256} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 16} : () -> !vyre.words
    %first = arith.muli %t, %c4 : i32
    %second = arith.addi %first, %c1 : i32
    %index = arith.shrui %first, %c2 : i32
    %other_index = arith.shrui %second, %c2 : i32
    %place = arith.andi %second, %c3 : i32
    %word = "vyre.fetch"(%x, %index, %true) : (!vyre.words, i32, i1) -> i32
    %other = "vyre.fetch"(%x, %other_index, %true) : (!vyre.words, i32, i1) -> i32
    %sum = arith.addi %word, %other : i32
    "vyre.write"(%y, %place, %true, %sum) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// Bytes 3t and 3t + 1 may not.
// CHECK-LABEL: module @bytes_that_may_straddle_words
// CHECK-COUNT-2: vyre.fetch
module @bytes_that_may_straddle_words attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %true = arith.constant true
    %c1 = arith.constant 1 : i32
    %c2 = arith.constant 2 : i32
    %c3 = arith.constant 3 : i32
    %t = "vyre.lane"() : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 256} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    %first = arith.muli %t, %c3 : i32
    %second = arith.addi %first, %c1 : i32
    %index = arith.shrui %first, %c2 : i32
    %other_index = arith.shrui %second, %c2 : i32
    %word = "vyre.fetch"(%x, %index, %true) : (!vyre.words, i32, i1) -> i32
    %other = "vyre.fetch"(%x, %other_index, %true) : (!vyre.words, i32, i1) -> i32
    %sum = arith.addi %word, %other : i32
    "vyre.write"(%y, %t, %true, %sum) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @both_halves_of_a_word
// CHECK-SAME: 1 words of narrow elements are stored whole
// CHECK-NOT: vyre.update
// CHECK: vyre.write
// CHECK-NOT: vyre.update
module @both_halves_of_a_word attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %true = arith.constant true
    %c16 = arith.constant 16 : i32
    %low_bits = arith.constant 0x0000FFFF : i32
    %high_bits = arith.constant 0xFFFF0000 : i32
    %t = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    %low = arith.andi %t, %low_bits : i32
    %high = arith.shli %t, %c16 : i32
    %not_low = arith.ori %low, %high_bits : i32
    %not_high = arith.ori %high, %low_bits : i32
    %0 = "vyre.update"(%y, %t, %true, %not_low) {kind = "and"} : (!vyre.words, i32, i1, i32) -> i32
    %1 = "vyre.update"(%y, %t, %true, %low) {kind = "or"} : (!vyre.words, i32, i1, i32) -> i32
    %2 = "vyre.update"(%y, %t, %true, %not_high) {kind = "and"} : (!vyre.words, i32, i1, i32) -> i32
    %3 = "vyre.update"(%y, %t, %true, %high) {kind = "or"} : (!vyre.words, i32, i1, i32) -> i32
    return
  }
}

// Another thread may store the other half.
// CHECK-LABEL: module @a_half_that_may_not_be_stored
// CHECK-COUNT-4: vyre.update
// CHECK-NOT: vyre.write
module @a_half_that_may_not_be_stored attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %true = arith.constant true
    %c16 = arith.constant 16 : i32
    %low_bits = arith.constant 0x0000FFFF : i32
    %high_bits = arith.constant 0xFFFF0000 : i32
    %t = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    %is_early = arith.cmpi ult, %t, %c16 : i32
    %low = arith.andi %t, %low_bits : i32
    %high = arith.shli %t, %c16 : i32
    %not_low = arith.ori %low, %high_bits : i32
    %not_high = arith.ori %high, %low_bits : i32
    %0 = "vyre.update"(%y, %t, %true, %not_low) {kind = "and"} : (!vyre.words, i32, i1, i32) -> i32
    %1 = "vyre.update"(%y, %t, %true, %low) {kind = "or"} : (!vyre.words, i32, i1, i32) -> i32
    %2 = "vyre.update"(%y, %t, %is_early, %not_high) {kind = "and"} : (!vyre.words, i32, i1, i32) -> i32
    %3 = "vyre.update"(%y, %t, %is_early, %high) {kind = "or"} : (!vyre.words, i32, i1, i32) -> i32
    return
  }
}
