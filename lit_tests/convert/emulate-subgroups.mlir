// RUN: vyre-opt %s --split-input-file --vyre-emulate-subgroups | FileCheck %s

// With 8-lane hardware, each thread writes its word to workgroup memory and reduces 32 of them.
// CHECK-LABEL: module @narrow
// CHECK: %[[BOARD:.*]] = "vyre.shared"() {{.*}}count = 64
// CHECK: vyre.sync
// CHECK: "vyre.write"(%[[BOARD]],
// CHECK-NEXT: vyre.sync
// CHECK: scf.for
// CHECK: "vyre.read"(%[[BOARD]],
// CHECK-NEXT: arith.maxui
// CHECK-NOT: vyre.combine
module attributes {vyre.target = {subgroup_size = 8}} {
  module @narrow attributes {vyre.kernel} {
    func.func @stage0(%x: i32) -> i32 attributes {vyre.threads = 64} {
      %most = "vyre.combine"(%x) {kind = "max"} : (i32) -> i32
      return %most : i32
    }
  }
}

// -----

// Hardware with 32 lanes is used as it is, but only if the workgroup has whole subgroups.
// CHECK-LABEL: module @wide
// CHECK-NEXT: func.func @whole
// CHECK-NEXT: vyre.vote
// CHECK: func.func @short
// CHECK-NEXT: vyre.shared
// CHECK-NOT: vyre.vote
module attributes {vyre.target = {subgroup_size = 32}} {
  module @wide attributes {vyre.kernel} {
    func.func @whole(%flag: i1) -> i32 attributes {vyre.threads = 64} {
      %bits = "vyre.vote"(%flag) : (i1) -> i32
      return %bits : i32
    }
    func.func @short(%flag: i1) -> i32 attributes {vyre.threads = 45} {
      %bits = "vyre.vote"(%flag) : (i1) -> i32
      return %bits : i32
    }
  }
}

// -----

// A value that a loop reads from lane after lane is written once, unless the loop changes it.
// CHECK-LABEL: func.func @invariant
// CHECK: vyre.sync
// CHECK: scf.for
// CHECK-NOT: vyre.sync
// CHECK-LABEL: func.func @carried
// CHECK-NOT: vyre.sync
// CHECK: scf.for
// CHECK-NEXT: vyre.sync
module {
  module @loops attributes {vyre.kernel} {
    func.func @invariant(%x: i32, %from: i32, %to: i32) -> i32 attributes {vyre.threads = 32} {
      %one = arith.constant 1 : i32
      %last = scf.for %k = %from to %to step %one iter_args(%seen = %x) -> i32 : i32 {
        %next = "vyre.exchange"(%x, %k) : (i32, i32) -> i32
        scf.yield %next : i32
      }
      return %last : i32
    }
    func.func @carried(%x: i32, %from: i32, %to: i32) -> i32 attributes {vyre.threads = 32} {
      %one = arith.constant 1 : i32
      %last = scf.for %k = %from to %to step %one iter_args(%seen = %x) -> i32 : i32 {
        %next = "vyre.exchange"(%seen, %k) : (i32, i32) -> i32
        scf.yield %next : i32
      }
      return %last : i32
    }
  }
}
