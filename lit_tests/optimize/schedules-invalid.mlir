// RUN: vyre-opt %s --split-input-file --vyre-share-loops --vyre-coarsen --verify-diagnostics

module {
  module @a_run_must_divide_its_tile attributes {vyre.kernel} {
    // expected-error @below {{the stage's schedule is impossible}}
    func.func @stage() attributes {vyre.threads = 1, vyre.schedule = {tile = [4], run = [3]}} {
      return
    }
  }
}

// -----

module {
  module @sharers_take_no_tile attributes {vyre.kernel} {
    // expected-error @below {{the stage's schedule is impossible}}
    func.func @stage() attributes {vyre.threads = 1, vyre.schedule = {tile = [2], sharers = 4}} {
      return
    }
  }
}

// -----

module {
  module @an_unknown_field attributes {vyre.kernel} {
    // expected-error @below {{the stage's schedule is impossible}}
    func.func @stage() attributes {vyre.threads = 1, vyre.schedule = {tiles = [2]}} {
      return
    }
  }
}

// -----

module {
  module @not_in_normal_form attributes {vyre.kernel} {
    // expected-error @below {{must be in normal form}}
    func.func @stage() attributes {vyre.threads = 64, vyre.schedule = {tile = [2]}} {
      return
    }
  }
}

// -----

module {
  module @a_barrier_needs_the_whole_workgroup attributes {vyre.kernel} {
    // expected-error @below {{does not keep the stage's workgroups}}
    func.func @stage() attributes {vyre.threads = 64, vyre.schedule = {threads = [16], tile = [2]}} {
      "vyre.sync"() : () -> ()
      return
    }
  }
}

// -----

// Each index is the word that was loaded before it, so no part of an iteration can run early.
module {
  module @a_chain_of_pointers attributes {vyre.kernel} {
    // expected-error @below {{no loop that threads could share}}
    func.func @stage() attributes {vyre.threads = 1, vyre.schedule = {sharers = 4}} {
      %true = arith.constant true
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      %c64 = arith.constant 64 : i32
      %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 256} : () -> !vyre.words
      %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4} : () -> !vyre.words
      %last = scf.for unsigned %k = %c0 to %c64 step %c1 iter_args(%at = %c0) -> (i32) : i32 {
        %next = "vyre.fetch"(%x, %at, %true) : (!vyre.words, i32, i1) -> i32
        scf.yield %next : i32
      }
      "vyre.write"(%y, %c0, %true, %last) : (!vyre.words, i32, i1, i32) -> ()
      return
    }
  }
}

// -----

module {
  module @an_iteration_reads_what_the_last_one_stored attributes {vyre.kernel} {
    // expected-error @below {{no loop that threads could share}}
    func.func @stage() attributes {vyre.threads = 1, vyre.schedule = {sharers = 4}} {
      %true = arith.constant true
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      %c64 = arith.constant 64 : i32
      %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 260} : () -> !vyre.words
      scf.for unsigned %k = %c0 to %c64 step %c1 : i32 {
        %word = "vyre.read"(%x, %k, %true) : (!vyre.words, i32, i1) -> i32
        %next = arith.addi %k, %c1 : i32
        "vyre.write"(%x, %next, %true, %word) : (!vyre.words, i32, i1, i32) -> ()
      }
      return
    }
  }
}
