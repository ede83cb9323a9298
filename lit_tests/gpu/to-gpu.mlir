// RUN: vyre-opt %s --vyre-bind-parameters --vyre-to-gpu --verify-diagnostics

module {
  // expected-error @below {{a host function needs the buffers that this kernel's program declared}}
  module @kernel0 attributes {vyre.kernel} {
    func.func @stage() attributes {vyre.threads = 64} {
      return
    }
  }
}
