// RUN: vyre-opt %s --vyre-cache-scratch | FileCheck %s

// CHECK-LABEL: module @one_workgroup
// CHECK-SAME: 64 words of scratch stay in workgroup memory
// CHECK: "vyre.shared"() {count = 64 : i64, dirty}
module @one_workgroup attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 1, most = 1}, vyre.y = {most = 1}, vyre.z = {most = 1}} {
    %true = arith.constant true
    %c63 = arith.constant 63 : i32
    %lane = "vyre.lane"() : () -> i32
    %sums = "vyre.binding"() {buffer = "sums", role = "scratch", bytes = 256} : () -> !vyre.words
    %mirror = arith.subi %c63, %lane : i32
    "vyre.sync"() : () -> ()
    %word = "vyre.read"(%sums, %mirror, %true) : (!vyre.words, i32, i1) -> i32
    "vyre.sync"() : () -> ()
    "vyre.write"(%sums, %lane, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
    "vyre.sync"() : () -> ()
    return
  }
}

// CHECK-LABEL: module @two_workgroups
// CHECK-NOT: vyre.shared
module @two_workgroups attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 2, most = 2}, vyre.y = {most = 1}, vyre.z = {most = 1}} {
    %true = arith.constant true
    %c64 = arith.constant 64 : i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %lane = "vyre.lane"() : () -> i32
    %first = arith.muli %group, %c64 : i32
    %id = arith.addi %first, %lane : i32
    %sums = "vyre.binding"() {buffer = "sums", role = "scratch", bytes = 512} : () -> !vyre.words
    "vyre.sync"() : () -> ()
    %word = "vyre.read"(%sums, %id, %true) : (!vyre.words, i32, i1) -> i32
    "vyre.sync"() : () -> ()
    "vyre.write"(%sums, %id, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
    "vyre.sync"() : () -> ()
    return
  }
}
