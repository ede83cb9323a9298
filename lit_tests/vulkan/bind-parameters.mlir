// RUN: vyre-opt %s --vyre-bind-parameters | FileCheck %s

// A declared output has a constant length. An input's length and the grid's offset are pushed.
// CHECK-LABEL: module @lengths
// CHECK: vyre.bindings = {{\[\[}}"x", "input", 0], ["y", "output", 256]]
// CHECK-SAME: vyre.constants = {{\[\[}}"offset", 0], ["bytes", "x"]]
// CHECK-NOT: unused
// CHECK-NOT: vyre.extent
module @lengths attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %true = arith.constant true
    %c64 = arith.constant 64 : i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %thread = "vyre.lane"() : () -> i32
    %first = arith.muli %group, %c64 : i32
    %id = arith.addi %first, %thread : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 0} : () -> !vyre.words
    %unused = "vyre.binding"() {buffer = "unused", role = "input", bytes = 4} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    %of_x = "vyre.extent"(%x) {unit = 4} : (!vyre.words) -> i32
    %of_y = "vyre.extent"(%y) {unit = 4} : (!vyre.words) -> i32
    %sum = arith.addi %of_x, %of_y : i32
    %word = "vyre.fetch"(%x, %id, %true) : (!vyre.words, i32, i1) -> i32
    "vyre.write"(%y, %word, %true, %sum) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @no_buffer
// CHECK: vyre.bindings = {{\[\[}}"placeholder", "scratch", 4]]
module @no_buffer attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 1, most = 1}} {
    "vyre.sync"() : () -> ()
    return
  }
}
