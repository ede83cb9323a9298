// RUN: vyre-opt %s --vyre-choose-schedules | FileCheck %s

// The cost model's sizes are not checked here, but only the normal form. In it each workgroup is one
// invocation, and this stage's guards have become its counts.
// CHECK-LABEL: module @ids_on_two_axes
// CHECK: vyre.schedule = {{.*}} vyre.threads = 1 : {{.*}} vyre.x = {most = 2000 : i64}, vyre.y = {most = 1000 : i64}
// CHECK-NOT: {{vyre.lane|scf.if}}
// CHECK-DAG: %[[X:.*]] = "vyre.group"() {axis = 0
// CHECK-DAG: %[[Y:.*]] = "vyre.group"() {axis = 1
// CHECK-NOT: {{vyre.lane|scf.if}}
// CHECK: %[[ROW:.*]] = arith.muli %[[Y]], %c2000_i32
// CHECK-NEXT: %[[AT:.*]] = arith.addi %[[ROW]], %[[X]]
// CHECK-NEXT: "vyre.write"(%{{.*}}, %[[AT]], %true, %[[X]])
module @ids_on_two_axes attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 256} {
    %true = arith.constant true
    %c16 = arith.constant 16 : i32
    %c1000 = arith.constant 1000 : i32
    %c2000 = arith.constant 2000 : i32
    %lane = "vyre.lane"() : () -> i32
    %group_x = "vyre.group"() {axis = 0} : () -> i32
    %group_y = "vyre.group"() {axis = 1} : () -> i32
    %local_x = arith.remui %lane, %c16 : i32
    %local_y = arith.divui %lane, %c16 : i32
    %left = arith.muli %group_x, %c16 : i32
    %top = arith.muli %group_y, %c16 : i32
    %x = arith.addi %left, %local_x : i32
    %y = arith.addi %top, %local_y : i32
    %out = "vyre.binding"() {buffer = "out", role = "output", bytes = 8000000} : () -> !vyre.words
    %in_x = arith.cmpi ult, %x, %c2000 : i32
    %in_y = arith.cmpi ult, %y, %c1000 : i32
    %inside = arith.andi %in_x, %in_y : i1
    scf.if %inside {
      %row = arith.muli %y, %c2000 : i32
      %at = arith.addi %row, %x : i32
      "vyre.write"(%out, %at, %true, %x) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}

// CHECK-LABEL: module @a_flat_id_divided_by_a_constant
// CHECK: vyre.schedule = {{.*}} vyre.x = {least = 2000 : i64, most = 2000 : i64}, vyre.y = {least = 1000 : i64, most = 1000 : i64}
// CHECK-NOT: {{arith.divui|arith.remui}}
// CHECK: vyre.write
module @a_flat_id_divided_by_a_constant attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 2000000, most = 2000000}} {
    %true = arith.constant true
    %c2000 = arith.constant 2000 : i32
    %id = "vyre.group"() {axis = 0} : () -> i32
    %out = "vyre.binding"() {buffer = "out", role = "output", bytes = 8000000} : () -> !vyre.words
    %row = arith.divui %id, %c2000 : i32
    %column = arith.remui %id, %c2000 : i32
    %sum = arith.addi %row, %column : i32
    "vyre.write"(%out, %id, %true, %sum) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @a_last_row_that_is_not_whole
// CHECK-NOT: axis = 1
// CHECK: arith.divui
module @a_last_row_that_is_not_whole attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 2000001, most = 2000001}} {
    %true = arith.constant true
    %c2000 = arith.constant 2000 : i32
    %id = "vyre.group"() {axis = 0} : () -> i32
    %out = "vyre.binding"() {buffer = "out", role = "output", bytes = 8000004} : () -> !vyre.words
    %row = arith.divui %id, %c2000 : i32
    "vyre.write"(%out, %id, %true, %row) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// The host tests that the rows are whole. If they are not, the original stage runs.
// CHECK-LABEL: module @a_flat_id_divided_by_a_size
// CHECK: vyre.schedule = {{.*}} vyre.version = {{.*}}["rem",
// CHECK: "vyre.group"() {axis = 1
// CHECK-NOT: {{arith.divui|arith.remui}}
// CHECK: func.func @stage{{.*}}() attributes {vyre.seldom, vyre.threads = 1 : i64}
// CHECK: arith.divui
module @a_flat_id_divided_by_a_size attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1} {
    %true = arith.constant true
    %id = "vyre.group"() {axis = 0} : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 0} : () -> !vyre.words
    %out = "vyre.binding"() {buffer = "out", role = "output", bytes = 8000000} : () -> !vyre.words
    %width = "vyre.extent"(%x) {unit = 4} : (!vyre.words) -> i32
    %row = arith.divui %id, %width : i32
    %column = arith.remui %id, %width : i32
    %word = "vyre.fetch"(%x, %column, %true) : (!vyre.words, i32, i1) -> i32
    %sum = arith.addi %row, %word : i32
    "vyre.write"(%out, %id, %true, %sum) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @a_guard_on_loaded_data
// CHECK: vyre.schedule
// CHECK: scf.if
module @a_guard_on_loaded_data attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %id = "vyre.group"() {axis = 0} : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 4} : () -> !vyre.words
    %out = "vyre.binding"() {buffer = "out", role = "output", bytes = 8000000} : () -> !vyre.words
    %count = "vyre.fetch"(%x, %c0, %true) : (!vyre.words, i32, i1) -> i32
    %inside = arith.cmpi ult, %id, %count : i32
    scf.if %inside {
      "vyre.write"(%out, %id, %true, %id) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}

// One version is for rows of exactly two words, and a later one for any others.
// CHECK-LABEL: module @records_of_two_fields
// CHECK: vyre.version = {{.*}}["equal",
// CHECK: arith.muli %{{.*}}, %c2_i32
// CHECK: func.func
// CHECK: %[[PITCH:.*]] = "vyre.extent"
// CHECK: arith.muli %{{.*}}, %[[PITCH]]
module @records_of_two_fields attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1} {
    %true = arith.constant true
    %c1 = arith.constant 1 : i32
    %id = "vyre.group"() {axis = 0} : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 0} : () -> !vyre.words
    %out = "vyre.binding"() {buffer = "out", role = "output", bytes = 8000000} : () -> !vyre.words
    %pitch = "vyre.extent"(%x) {unit = 4} : (!vyre.words) -> i32
    %first = arith.muli %id, %pitch : i32
    %second = arith.addi %first, %c1 : i32
    "vyre.write"(%out, %first, %true, %id) : (!vyre.words, i32, i1, i32) -> ()
    "vyre.write"(%out, %second, %true, %id) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @too_little_work
// CHECK-NOT: vyre.schedule
module @too_little_work attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 256, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %lane = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 1024} : () -> !vyre.words
    "vyre.write"(%y, %lane, %true, %lane) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// Invocations that cooperate stay in their workgroup.
// CHECK-LABEL: module @a_barrier
// CHECK: vyre.schedule = {{.*}} vyre.threads = 256
// CHECK: vyre.lane
module @a_barrier attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 256} {
    %true = arith.constant true
    %lane = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 1024} : () -> !vyre.words
    "vyre.sync"() : () -> ()
    "vyre.write"(%y, %lane, %true, %lane) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @a_subgroup_sum
// CHECK-SAME: each thread keeps one invocation, because subgroup operations need a thread for each
// CHECK-NOT: vyre.schedule
module @a_subgroup_sum attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 256} {
    %true = arith.constant true
    %lane = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 1024} : () -> !vyre.words
    %sum = "vyre.combine"(%lane) {kind = "add"} : (i32) -> i32
    "vyre.write"(%y, %lane, %true, %sum) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}
