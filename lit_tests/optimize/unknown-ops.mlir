// An op that declares no effects has them all. No pass may move, repeat or drop one.

// RUN: vyre-opt %s --vyre-flatten-branches | FileCheck %s --check-prefix=BRANCH
// RUN: vyre-opt %s --vyre-forward-memory --vyre-widen-accesses | FileCheck %s --check-prefix=MEMORY
// RUN: vyre-opt %s --vyre-skip-clearing --vyre-drop-idle --vyre-spread-loops \
// RUN:   --vyre-choose-schedules --vyre-share-loops --vyre-stage-operands --vyre-coarsen \
// RUN:   --vyre-privatize-atomics --vyre-hoist-atomics --vyre-batch-loads \
// RUN:   | FileCheck %s --check-prefix=LAUNCH
// RUN: vyre-opt %s --vyre-loop-over-lanes --vyre-vectorize-lanes | FileCheck %s --check-prefix=CPU

// BRANCH-LABEL: module @in_a_short_branch
// BRANCH: scf.if
// BRANCH-NEXT: vector.print
// CPU-LABEL: module @in_a_short_branch
// CPU: scf.for
// CPU-NOT: vector<
// CPU: vector.print
module @in_a_short_branch attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %c4 = arith.constant 4 : i32
    %id = "vyre.lane"() : () -> i32
    %is_early = arith.cmpi ult, %id, %c4 : i32
    scf.if %is_early {
      vector.print %id : i32
    }
    return
  }
}

// MEMORY-LABEL: module @between_accesses
// MEMORY: "vyre.write"
// MEMORY-NEXT: vector.print
// MEMORY-NEXT: "vyre.read"
// CPU-LABEL: module @between_accesses
// CPU: scf.for
// CPU: vector.print
module @between_accesses attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64} {
    %true = arith.constant true
    %c4 = arith.constant 4 : i32
    %id = "vyre.lane"() : () -> i32
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 256} : () -> !vyre.words
    "vyre.write"(%y, %id, %true, %c4) : (!vyre.words, i32, i1, i32) -> ()
    vector.print %c4 : i32
    %word = "vyre.read"(%y, %id, %true) : (!vyre.words, i32, i1) -> i32
    vector.print %word : i32
    return
  }
}

// Without the print, the loop would be spread over the grid.
// LAUNCH-LABEL: module @in_a_long_loop
// LAUNCH: func.func @stage() attributes {vyre.threads = 64 : i64, vyre.x = {most = 2 : i64}}
// LAUNCH: scf.for
// LAUNCH-NEXT: "vyre.fetch"
// LAUNCH-NEXT: "vyre.update"
// LAUNCH-NEXT: vector.print
// LAUNCH-NEXT: }
// LAUNCH-NEXT: return
// LAUNCH-NOT: func.func
module @in_a_long_loop attributes {vyre.kernel} {
  func.func @stage() attributes {vyre.threads = 64, vyre.x = {most = 2}} {
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c4096 = arith.constant 4096 : i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 16384} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4} : () -> !vyre.words
    scf.for unsigned %i = %c0 to %c4096 step %c1 : i32 {
      %word = "vyre.fetch"(%x, %i, %true) : (!vyre.words, i32, i1) -> i32
      %old = "vyre.update"(%y, %c0, %true, %word) {kind = "add"} : (!vyre.words, i32, i1, i32) -> i32
      vector.print %word : i32
    }
    return
  }
}
