// RUN: vyre-opt %s --vyre-prove-checks | FileCheck %s

// The first version has neither the report nor the mask. The second is the original.
// CHECK-LABEL: module @a_counter
// CHECK-SAME: the host makes 1 of 1 checks before a launch
// CHECK: func.func @stage_unchecked
// CHECK-SAME: vyre.version = {{.*}}requires = [{{[0-9].*}}["bytes", [], 0, "x"]
// CHECK-NOT: vyre.report
// CHECK: "vyre.write"(%{{.*}}, %{{.*}}, %true,
// CHECK: func.func @stage{{.*}}() attributes {vyre.seldom, vyre.threads = 1 : i64}
// CHECK: vyre.report
module @a_counter attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c64 = arith.constant 64 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 0} : () -> !vyre.words
    %status = "vyre.binding"() {buffer = "status", role = "status", bytes = 160} : () -> !vyre.words
    %length = "vyre.extent"(%x) {unit = 4} : (!vyre.words) -> i32
    scf.for unsigned %k = %c0 to %c64 step %c1 : i32 {
      %inside = arith.cmpi ult, %k, %length : i32
      %outside = arith.cmpi uge, %k, %length : i32
      "vyre.report"(%status, %c1, %outside, %k) : (!vyre.words, i32, i1, i32) -> ()
      "vyre.write"(%x, %k, %inside, %k) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}

// A loaded index stays checked. The guard of a padded load may well be false, so it stays too.
// CHECK-LABEL: module @one_check_of_two
// CHECK-SAME: the host makes 1 of 2 checks
// CHECK: func.func @stage_unchecked
// CHECK: %[[IS_THERE:.*]] = arith.cmpi ult
// CHECK-NEXT: %[[INDEX:.*]] = "vyre.fetch"({{.*}}, %[[IS_THERE]])
// CHECK-NOT: "vyre.report"(%{{.*}}, %c1_i32,
// CHECK: "vyre.report"(%{{.*}}, %c2_i32, %{{.*}}, %[[INDEX]])
// CHECK: func.func
module @one_check_of_two attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c2 = arith.constant 2 : i32
    %c64 = arith.constant 64 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 0} : () -> !vyre.words
    %padded = "vyre.binding"() {buffer = "padded", role = "input", bytes = 0} : () -> !vyre.words
    %status = "vyre.binding"() {buffer = "status", role = "status", bytes = 160} : () -> !vyre.words
    %length = "vyre.extent"(%x) {unit = 4} : (!vyre.words) -> i32
    %padded_length = "vyre.extent"(%padded) {unit = 4} : (!vyre.words) -> i32
    scf.for unsigned %k = %c0 to %c64 step %c1 : i32 {
      %is_there = arith.cmpi ult, %k, %padded_length : i32
      %index = "vyre.fetch"(%padded, %k, %is_there) : (!vyre.words, i32, i1) -> i32
      %k_outside = arith.cmpi uge, %k, %length : i32
      "vyre.report"(%status, %c1, %k_outside, %k) : (!vyre.words, i32, i1, i32) -> ()
      %index_outside = arith.cmpi uge, %index, %length : i32
      "vyre.report"(%status, %c2, %index_outside, %index) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}

// CHECK-LABEL: module @only_loaded_indices
// CHECK-NOT: vyre.version
module @only_loaded_indices attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c64 = arith.constant 64 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 256} : () -> !vyre.words
    %status = "vyre.binding"() {buffer = "status", role = "status", bytes = 160} : () -> !vyre.words
    %length = "vyre.extent"(%x) {unit = 4} : (!vyre.words) -> i32
    scf.for unsigned %k = %c0 to %c64 step %c1 : i32 {
      %index = "vyre.fetch"(%x, %k, %true) : (!vyre.words, i32, i1) -> i32
      %outside = arith.cmpi uge, %index, %length : i32
      "vyre.report"(%status, %c1, %outside, %index) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}

// CHECK-LABEL: module @straight_code_on_one_axis
// CHECK-NOT: vyre.version
module @straight_code_on_one_axis attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1} {
    %c1 = arith.constant 1 : i32
    %i = "vyre.group"() {axis = 0} : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 0} : () -> !vyre.words
    %status = "vyre.binding"() {buffer = "status", role = "status", bytes = 160} : () -> !vyre.words
    %length = "vyre.extent"(%x) {unit = 4} : (!vyre.words) -> i32
    %outside = arith.cmpi uge, %i, %length : i32
    "vyre.report"(%status, %c1, %outside, %i) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}
