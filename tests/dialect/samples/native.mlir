module {
  "vyre.program"() ({
    %0 = "vyre.buffer"() {access = "read_write", count = 4 : i64, live_out, name = "out", output} : () -> !vyre.buf<ui32>
    %1 = "vyre.buffer"() {access = "uniform", binding = 1 : i64, count = 4 : i64, name = "counts"} : () -> !vyre.buf<ui32>
    %2 = "vyre.buffer"() {access = "read_write", binding = 2 : i64, name = "bytes"} : () -> !vyre.buf<si8>
    %3 = "vyre.buffer"() {access = "workgroup", count = 4 : i64, name = "tile"} : () -> !vyre.buf<f16>
    "vyre.region"() ({
      "vyre.threads"(%1) {index = 1 : i64} : (!vyre.buf<ui32>) -> ()
      "vyre.remark"() {text = "a \22remark\22"} : () -> ()
      %4 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %5 = "vyre.buf_len"(%0) : (!vyre.buf<ui32>) -> ui32
      %6 = "vyre.index"(%4, %5) {array = "out", checked} : (ui32, ui32) -> ui32
      %7 = "vyre.constant"() {value = 1 : ui32} : () -> ui32
      "vyre.store"(%0, %6, %7) : (!vyre.buf<ui32>, ui32, ui32) -> ()
      %8 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %9 = "vyre.constant"() {value = -1 : si32} : () -> si32
      %10 = "vyre.buf_len"(%0) : (!vyre.buf<ui32>) -> ui32
      %11 = "vyre.constant"() {value = 3 : ui32} : () -> ui32
      %12 = "vyre.argument"(%8) : (ui32) -> !vyre.any
      %13 = "vyre.argument"(%9) : (si32) -> !vyre.any
      %14 = "vyre.argument"(%10) : (ui32) -> !vyre.any
      %15 = "vyre.argument"(%11) : (ui32) -> !vyre.any
      %16 = "vyre.index"(%12, %13, %14, %15) {array = "a{}"} : (!vyre.any, !vyre.any, !vyre.any, !vyre.any) -> ui32
      %17 = "vyre.let"(%16) {name = "at"} : (ui32) -> ui32
      %18 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %19 = "vyre.constant"() {value = -1 : si32} : () -> si32
      %20 = "vyre.typed_atomic"(%2, %18, %19) {op = "add"} : (!vyre.buf<si8>, ui32, si32) -> si32
      %21 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %22 = "vyre.constant"() {value = -0.000000e+00 : f32} : () -> f32
      %23 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %24 = "vyre.typed_atomic"(%3, %21, %22, %23) {op = "compare_exchange"} : (!vyre.buf<f16>, ui32, f32, f32) -> f32
      %25 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %26 = "vyre.constant"() {value = true} : () -> i1
      %27 = "vyre.argument"(%20) : (si32) -> !vyre.any
      %28 = "vyre.argument"(%24) : (f32) -> !vyre.any
      %29 = "vyre.argument"(%25) : (ui32) -> !vyre.any
      %30 = "vyre.argument"(%26) : (i1) -> !vyre.any
      "vyre.print"(%27, %28, %29, %30) {message = "{{{}}} {:.2f} {:#x} {}\0A"} : (!vyre.any, !vyre.any, !vyre.any, !vyre.any) -> ()
      "vyre.print"() {message = "plain"} : () -> ()
      %31 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %32 = "vyre.constant"() {value = 9 : ui32} : () -> ui32
      %33 = "vyre.eq"(%31, %32) : (ui32, ui32) -> i1
      "vyre.if"(%33) ({
        %37 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
        %38 = "vyre.buf_len"(%0) : (!vyre.buf<ui32>) -> ui32
        "vyre.fail"(%37, %38) {fix = "look again", message = "{} > {}"} : (ui32, ui32) -> ()
        gpu.yield
      }, {
      }) : (i1) -> ()
      %34 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %35 = "vyre.constant"() {value = 8 : ui32} : () -> ui32
      %36 = "vyre.eq"(%34, %35) : (ui32, ui32) -> i1
      "vyre.if"(%36) ({
        "vyre.fail"() {deferred, message = "no"} : () -> ()
        gpu.yield
      }, {
      }) : (i1) -> ()
      gpu.yield
    }) {generator = "vyre.program.root"} : () -> ()
    gpu.yield
  }) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()
}
