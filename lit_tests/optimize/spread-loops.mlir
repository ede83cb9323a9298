// RUN: vyre-opt %s --vyre-spread-loops | FileCheck %s

// CHECK-LABEL: module @independent_iterations
// CHECK-SAME: a loop that 1 threads ran is spread over the grid
// CHECK: vyre.threads = 256 : i64, vyre.x = {least = 16 : i64, most = 16 : i64}
// CHECK-NOT: scf.for
module @independent_iterations attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c4096 = arith.constant 4096 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 16384} : () -> !vyre.words
    scf.for unsigned %i = %c0 to %c4096 step %c1 : i32 {
      %word = "vyre.fetch"(%x, %i, %true) : (!vyre.words, i32, i1) -> i32
      "vyre.write"(%y, %i, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}

// CHECK-LABEL: module @an_integer_reduction
// CHECK-SAME: a reduction that 1 threads ran is spread over the grid
// CHECK-NOT: scf.for
// CHECK: "vyre.update"{{.*}}kind = "xor"
module @an_integer_reduction attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c4096 = arith.constant 4096 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4} : () -> !vyre.words
    %total = scf.for unsigned %i = %c0 to %c4096 step %c1 iter_args(%sum = %c0) -> (i32) : i32 {
      %word = "vyre.fetch"(%x, %i, %true) : (!vyre.words, i32, i1) -> i32
      %next = arith.xori %sum, %word : i32
      scf.yield %next : i32
    }
    "vyre.write"(%y, %c0, %true, %total) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @each_thread_counts_its_own_key
// CHECK-SAME: a search for each thread's key
// CHECK-NOT: scf.for
// CHECK: "vyre.update"{{.*}}kind = "add"
module @each_thread_counts_its_own_key attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 256, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c4096 = arith.constant 4096 : i32
    %lane = "vyre.lane"() : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 1024} : () -> !vyre.words
    %total = scf.for unsigned %i = %c0 to %c4096 step %c1 iter_args(%count = %c0) -> (i32) : i32 {
      %key = "vyre.fetch"(%x, %i, %true) : (!vyre.words, i32, i1) -> i32
      %is_mine = arith.cmpi eq, %key, %lane : i32
      %one = arith.extui %is_mine : i1 to i32
      %next = arith.addi %count, %one : i32
      scf.yield %next : i32
    }
    "vyre.write"(%y, %lane, %true, %total) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @a_float_sum_keeps_its_order
// CHECK-SAME: a loop stays serial
// CHECK: scf.for
// CHECK: arith.addf
module @a_float_sum_keeps_its_order attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 1, most = 1}} {
    %zero = arith.constant 0.0 : f32
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c4096 = arith.constant 4096 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4} : () -> !vyre.words
    %total = scf.for unsigned %i = %c0 to %c4096 step %c1 iter_args(%sum = %zero) -> (f32) : i32 {
      %word = "vyre.fetch"(%x, %i, %true) : (!vyre.words, i32, i1) -> i32
      %term = arith.bitcast %word : i32 to f32
      %next = arith.addf %sum, %term : f32
      scf.yield %next : f32
    }
    %result = arith.bitcast %total : f32 to i32
    "vyre.write"(%y, %c0, %true, %result) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @an_iteration_reads_the_last_one
// CHECK-SAME: a loop stays serial
// CHECK: scf.for
module @an_iteration_reads_the_last_one attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c3 = arith.constant 3 : i32
    %c4096 = arith.constant 4096 : i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 16388} : () -> !vyre.words
    scf.for unsigned %i = %c0 to %c4096 step %c1 : i32 {
      %word = "vyre.read"(%y, %i, %true) : (!vyre.words, i32, i1) -> i32
      %next = arith.addi %i, %c1 : i32
      %more = arith.addi %word, %c3 : i32
      "vyre.write"(%y, %next, %true, %more) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}

// CHECK-LABEL: module @a_running_total_is_stored
// CHECK-SAME: a loop stays serial
// CHECK: scf.for
module @a_running_total_is_stored attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 1, vyre.x = {least = 1, most = 1}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c4096 = arith.constant 4096 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 16384} : () -> !vyre.words
    %total = scf.for unsigned %i = %c0 to %c4096 step %c1 iter_args(%sum = %c0) -> (i32) : i32 {
      %word = "vyre.fetch"(%x, %i, %true) : (!vyre.words, i32, i1) -> i32
      %next = arith.addi %sum, %word : i32
      "vyre.write"(%y, %i, %true, %next) : (!vyre.words, i32, i1, i32) -> ()
      scf.yield %next : i32
    }
    return
  }
}

// The exponentials fill a table, and the sum then reads them in its own order.
// CHECK-LABEL: module @costly_terms_of_a_float_sum
// CHECK-SAME: 1 costly terms of a serial loop are computed ahead of it
// CHECK: math.exp
// CHECK: "vyre.write"
// CHECK: func.func
// CHECK: scf.for
// CHECK-NOT: math.exp
// CHECK: arith.addf
module @costly_terms_of_a_float_sum attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {least = 8, most = 8}} {
    %zero = arith.constant 0.0 : f32
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c64 = arith.constant 64 : i32
    %c256 = arith.constant 256 : i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %lane = "vyre.lane"() : () -> i32
    %first = arith.muli %group, %c64 : i32
    %id = arith.addi %first, %lane : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 524288} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 2048} : () -> !vyre.words
    %row = arith.muli %id, %c256 : i32
    %total = scf.for unsigned %i = %c0 to %c256 step %c1 iter_args(%sum = %zero) -> (f32) : i32 {
      %at = arith.addi %row, %i : i32
      %word = "vyre.fetch"(%x, %at, %true) : (!vyre.words, i32, i1) -> i32
      %power = arith.bitcast %word : i32 to f32
      %term = math.exp %power : f32
      %next = arith.addf %sum, %term : f32
      scf.yield %next : f32
    }
    %result = arith.bitcast %total : f32 to i32
    "vyre.write"(%y, %id, %true, %result) : (!vyre.words, i32, i1, i32) -> ()
    return
  }
}

// CHECK-LABEL: module @threads_that_do_the_same
// CHECK-SAME: one thread stands for all
// CHECK-SAME: a reduction that 1 threads ran is spread
module @threads_that_do_the_same attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c64 = arith.constant 64 : i32
    %c4096 = arith.constant 4096 : i32
    %true = arith.constant true
    %lane = "vyre.lane"() : () -> i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "input", bytes = 256} : () -> !vyre.words
    %n = "vyre.fetch"(%x, %c0, %true) : (!vyre.words, i32, i1) -> i32
    %first = arith.muli %group, %c64 : i32
    %id = arith.addi %first, %lane : i32
    %runs = arith.cmpi ult, %id, %n : i32
    scf.if %runs {
      %total = scf.for unsigned %k = %c0 to %c4096 step %c1 iter_args(%sum = %c0) -> (i32) : i32 {
        %word = "vyre.fetch"(%x, %k, %true) : (!vyre.words, i32, i1) -> i32
        %term = arith.xori %word, %k : i32
        %next = arith.addi %sum, %term : i32
        scf.yield %next : i32
      }
      "vyre.write"(%y, %c0, %true, %total) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}

// CHECK-LABEL: module @threads_that_differ
// CHECK-NOT: one thread stands for all
// CHECK-NOT: is spread
// CHECK: scf.for
module @threads_that_differ attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c64 = arith.constant 64 : i32
    %c4096 = arith.constant 4096 : i32
    %true = arith.constant true
    %lane = "vyre.lane"() : () -> i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "input", bytes = 256} : () -> !vyre.words
    %n = "vyre.fetch"(%x, %c0, %true) : (!vyre.words, i32, i1) -> i32
    %first = arith.muli %group, %c64 : i32
    %id = arith.addi %first, %lane : i32
    %runs = arith.cmpi ult, %id, %n : i32
    scf.if %runs {
      %total = scf.for unsigned %k = %c0 to %c4096 step %c1 iter_args(%sum = %c0) -> (i32) : i32 {
        %word = "vyre.fetch"(%x, %k, %true) : (!vyre.words, i32, i1) -> i32
        %term = arith.xori %word, %id : i32
        %next = arith.addi %sum, %term : i32
        scf.yield %next : i32
      }
      "vyre.write"(%y, %id, %true, %total) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}

// CHECK-LABEL: module @a_search_on_any_grid
// CHECK-SAME: key that every thread ran is spread
// CHECK: bytes = 256 : i64, role = "spill"
module @a_search_on_any_grid attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c64 = arith.constant 64 : i32
    %c4096 = arith.constant 4096 : i32
    %true = arith.constant true
    %lane = "vyre.lane"() : () -> i32
    %group = "vyre.group"() {axis = 0} : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "input", bytes = 256} : () -> !vyre.words
    %n = "vyre.fetch"(%x, %c0, %true) : (!vyre.words, i32, i1) -> i32
    %first = arith.muli %group, %c64 : i32
    %id = arith.addi %first, %lane : i32
    %runs = arith.cmpi ult, %id, %n : i32
    scf.if %runs {
      %total = scf.for unsigned %k = %c0 to %c4096 step %c1 iter_args(%sum = %c0) -> (i32) : i32 {
        %word = "vyre.fetch"(%x, %k, %true) : (!vyre.words, i32, i1) -> i32
        %same = arith.cmpi eq, %word, %id : i32
        %term = arith.extui %same : i1 to i32
        %next = arith.addi %sum, %term : i32
        scf.yield %next : i32
      }
      "vyre.write"(%y, %id, %true, %total) : (!vyre.words, i32, i1, i32) -> ()
    }
    return
  }
}
