// RUN: vyre-opt %s --vyre-thread-exits | FileCheck %s

// The loop tests its own condition. That fails in iteration 99, so the limit is never reached.
// CHECK-LABEL: module @a_sooner_end
// CHECK: scf.while {{.*}} i32) ->
// CHECK-NEXT: %[[MORE:.*]] = arith.cmpi ult, %{{.*}}, %c198_i32
// CHECK-NEXT: scf.condition(%[[MORE]])
// CHECK-NOT: scf.if
// CHECK: return %{{.*}}, %false
module @a_sooner_end attributes {vyre.kernel} {
  func.func @stage(%seed: i32) -> (i32, i1) attributes {vyre.threads = 64} {
    %true = arith.constant true
    %false = arith.constant false
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c2 = arith.constant 2 : i32
    %limit = arith.constant 100 : i32
    %bound = arith.constant 198 : i32
    %last:4 = scf.while (%k = %c0, %n = %c0, %z = %seed, %running = %true)
        : (i32, i32, i32, i1) -> (i32, i32, i32, i1) {
      %allowed = arith.cmpi ult, %k, %limit : i32
      %going = arith.andi %allowed, %running : i1
      scf.condition(%going) %k, %n, %z, %running : i32, i32, i32, i1
    } do {
    ^bb0(%k: i32, %n: i32, %z: i32, %running: i1):
      %more = arith.cmpi ult, %n, %bound : i32
      %next:2 = scf.if %more -> (i32, i32) {
        %0 = arith.addi %n, %c2 : i32
        %1 = arith.muli %z, %z : i32
        scf.yield %0, %1 : i32, i32
      } else {
        scf.yield %n, %z : i32, i32
      }
      %still = arith.select %more, %running, %false : i1
      %following = arith.addi %k, %c1 : i32
      scf.yield %following, %next#0, %next#1, %still : i32, i32, i32, i1
    }
    return %last#2, %last#3 : i32, i1
  }
}

// One more iteration reaches the limit, which therefore stays.
// CHECK-LABEL: module @a_limit_that_is_reached
// CHECK: scf.while {{.*}} : (i32, i32, i32) ->
// CHECK-NEXT: arith.cmpi ult, %{{.*}}, %c100_i32
// CHECK-NEXT: arith.cmpi ult, %{{.*}}, %c199_i32
module @a_limit_that_is_reached attributes {vyre.kernel} {
  func.func @stage(%seed: i32) -> (i32, i1) attributes {vyre.threads = 64} {
    %true = arith.constant true
    %false = arith.constant false
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c2 = arith.constant 2 : i32
    %limit = arith.constant 100 : i32
    %bound = arith.constant 199 : i32
    %last:4 = scf.while (%k = %c0, %n = %c0, %z = %seed, %running = %true)
        : (i32, i32, i32, i1) -> (i32, i32, i32, i1) {
      %allowed = arith.cmpi ult, %k, %limit : i32
      %going = arith.andi %allowed, %running : i1
      scf.condition(%going) %k, %n, %z, %running : i32, i32, i32, i1
    } do {
    ^bb0(%k: i32, %n: i32, %z: i32, %running: i1):
      %more = arith.cmpi ult, %n, %bound : i32
      %next:2 = scf.if %more -> (i32, i32) {
        %0 = arith.addi %n, %c2 : i32
        %1 = arith.muli %z, %z : i32
        scf.yield %0, %1 : i32, i32
      } else {
        scf.yield %n, %z : i32, i32
      }
      %still = arith.select %more, %running, %false : i1
      %following = arith.addi %k, %c1 : i32
      scf.yield %following, %next#0, %next#1, %still : i32, i32, i32, i1
    }
    return %last#2, %last#3 : i32, i1
  }
}

// Once something is found, nothing changes. The guard that the bound decides goes too.
// CHECK-LABEL: module @a_search
// CHECK: scf.while
// CHECK: arith.cmpi eq
// CHECK: scf.condition
// CHECK-NOT: scf.if
// CHECK: "vyre.fetch"(%{{.*}}, %{{.*}}, %true)
module @a_search attributes {vyre.kernel} {
  func.func @stage(%count: i32) -> i32 attributes {vyre.threads = 64} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 0} : () -> !vyre.words
    %last = scf.for unsigned %k = %c0 to %count step %c1 iter_args(%found = %c0) -> i32 : i32 {
      %wanted = arith.cmpi eq, %found, %c0 : i32
      %next = scf.if %wanted -> i32 {
        %inside = arith.cmpi ult, %k, %count : i32
        %word = "vyre.fetch"(%x, %k, %inside) : (!vyre.words, i32, i1) -> i32
        scf.yield %word : i32
      } else {
        scf.yield %found : i32
      }
      scf.yield %next : i32
    }
    return %last : i32
  }
}

// An iteration that skips the load still changes the value.
// CHECK-LABEL: module @a_flag_that_changes_again
// CHECK-NOT: scf.while
// CHECK: scf.for
module @a_flag_that_changes_again attributes {vyre.kernel} {
  func.func @stage(%count: i32) -> i32 attributes {vyre.threads = 64} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 0} : () -> !vyre.words
    %last = scf.for unsigned %k = %c0 to %count step %c1 iter_args(%found = %c0) -> i32 : i32 {
      %wanted = arith.cmpi eq, %found, %c0 : i32
      %next = scf.if %wanted -> i32 {
        %inside = arith.cmpi ult, %k, %count : i32
        %word = "vyre.fetch"(%x, %k, %inside) : (!vyre.words, i32, i1) -> i32
        scf.yield %word : i32
      } else {
        scf.yield %k : i32
      }
      scf.yield %next : i32
    }
    return %last : i32
  }
}

// The load must not run once the counter is at its bound.
// CHECK-LABEL: module @a_break_after_a_load
// CHECK: scf.while {{.*}} : (i32) ->
// CHECK-NEXT: %[[INSIDE:.*]] = arith.cmpi ult
// CHECK-NEXT: %[[STAYS:.*]] = scf.if %[[INSIDE]]
// CHECK-NEXT: vyre.fetch
// CHECK: scf.condition(%[[STAYS]])
module @a_break_after_a_load attributes {vyre.kernel} {
  func.func @stage(%count: i32) -> i1 attributes {vyre.threads = 64} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 0} : () -> !vyre.words
    %last:2 = scf.while (%k = %c0, %running = %true) : (i32, i1) -> (i32, i1) {
      %inside = arith.cmpi ult, %k, %count : i32
      %going = arith.andi %inside, %running : i1
      scf.condition(%going) %k, %running : i32, i1
    } do {
    ^bb0(%k: i32, %running: i1):
      %word = "vyre.fetch"(%x, %k, %true) : (!vyre.words, i32, i1) -> i32
      %still = arith.cmpi ne, %word, %c0 : i32
      %following = arith.addi %k, %c1 : i32
      scf.yield %following, %still : i32, i1
    }
    return %last#1 : i1
  }
}
