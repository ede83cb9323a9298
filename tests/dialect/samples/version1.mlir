module {
  "vyre.program"() ({
    %0 = "vyre.buffer"() {access = "read_write", alignment = 16 : i64, binding = 1 : i64, byte_range = [4, 16], bytes_extraction, coalesce_axis = 1 : i64, count = 8 : i64, linear = "relevant", live_out, locality = "streaming", memory = "persistent", name = "b", output, shape = ["and", ["at_least", 4], ["not", ["mod_equals", 3, 1]]]} : () -> !vyre.buf<ui32>
    %1 = "vyre.buffer"() {access = "read_only", name = "c"} : () -> !vyre.buf<ui32>
    %2 = "vyre.buffer"() {access = "uniform", name = "t0"} : () -> !vyre.buf<ui8>
    %3 = "vyre.buffer"() {access = "uniform", name = "t1"} : () -> !vyre.buf<si8>
    %4 = "vyre.buffer"() {access = "uniform", name = "t2"} : () -> !vyre.buf<ui16>
    %5 = "vyre.buffer"() {access = "uniform", name = "t3"} : () -> !vyre.buf<si16>
    %6 = "vyre.buffer"() {access = "uniform", name = "t4"} : () -> !vyre.buf<ui64>
    %7 = "vyre.buffer"() {access = "uniform", name = "t5"} : () -> !vyre.buf<si64>
    %8 = "vyre.buffer"() {access = "uniform", name = "t6"} : () -> !vyre.buf<i1>
    %9 = "vyre.buffer"() {access = "uniform", name = "t7"} : () -> !vyre.buf<f16>
    %10 = "vyre.buffer"() {access = "uniform", name = "t8"} : () -> !vyre.buf<bf16>
    %11 = "vyre.buffer"() {access = "uniform", name = "t9"} : () -> !vyre.buf<f64>
    %12 = "vyre.buffer"() {access = "uniform", name = "t10"} : () -> !vyre.buf<vector<2xui32>>
    %13 = "vyre.buffer"() {access = "uniform", name = "t11"} : () -> !vyre.buf<vector<4xui32>>
    %14 = "vyre.buffer"() {access = "uniform", name = "t12"} : () -> !vyre.buf<f8E4M3FN>
    %15 = "vyre.buffer"() {access = "uniform", name = "t13"} : () -> !vyre.buf<f8E5M2>
    %16 = "vyre.buffer"() {access = "uniform", name = "t14"} : () -> !vyre.buf<si4>
    %17 = "vyre.buffer"() {access = "uniform", name = "t15"} : () -> !vyre.buf<f4E2M1FN>
    %18 = "vyre.buffer"() {access = "uniform", name = "t16"} : () -> !vyre.buf<!vyre.nf4>
    %19 = "vyre.buffer"() {access = "uniform", name = "t17"} : () -> !vyre.buf<!vyre.bytes>
    %20 = "vyre.buffer"() {access = "uniform", name = "t18"} : () -> !vyre.buf<!vyre.tensor>
    %21 = "vyre.buffer"() {access = "uniform", name = "t19"} : () -> !vyre.buf<!vyre.array<[16]>>
    %22 = "vyre.buffer"() {access = "uniform", name = "t20"} : () -> !vyre.buf<!vyre.handle<[42]>>
    %23 = "vyre.buffer"() {access = "uniform", name = "t21"} : () -> !vyre.buf<!vyre.opaque_type<[2147483649]>>
    %24 = "vyre.buffer"() {access = "uniform", name = "t22"} : () -> !vyre.buf<!vyre.quantized<si8, ["per_group", 32], ["absent", 0]>>
    "vyre.region"() ({
      %25 = "vyre.constant"() {value = 1 : ui32} : () -> ui32
      %26 = "vyre.let"(%25) {name = "x"} : (ui32) -> ui32
      %27 = "vyre.constant"() {value = -7 : si64} : () -> ui64
      %28 = "vyre.let"(%27) {name = "a \22wide\22\0Aname"} : (ui64) -> ui64
      %29 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %30 = "vyre.var"(%29) {name = "v"} : (ui32) -> !vyre.ref<ui32>
      %31 = "vyre.constant"() {value = 0 : ui32} : () -> ui32
      %32 = "vyre.buf_len"(%1) : (!vyre.buf<ui32>) -> ui32
      "vyre.loop"(%31, %32) ({
      ^bb0(%arg0: ui32):
        %38 = "vyre.get"(%30) : (!vyre.ref<ui32>) -> ui32
        %39 = "vyre.load"(%1, %arg0) : (!vyre.buf<ui32>, ui32) -> ui32
        %40 = "vyre.saturating_add"(%38, %39) : (ui32, ui32) -> ui32
        "vyre.assign"(%30, %40) : (!vyre.ref<ui32>, ui32) -> ()
        gpu.yield
      }) {name = "k"} : (ui32, ui32) -> ()
      %33 = "vyre.subgroup_local_id"() : () -> ui32
      %34 = "vyre.subgroup_ballot"(%33) : (ui32) -> ui32
      %35 = "vyre.subgroup_shuffle"(%34, %26) : (ui32, ui32) -> ui32
      %36 = "vyre.subgroup_reduce"(%35) {op = "max"} : (ui32) -> ui32
      %37 = "vyre.atomic"(%0, %26, %26, %36) {op = "compare_exchange", ordering = "acquire"} : (!vyre.buf<ui32>, ui32, ui32, ui32) -> ui32
      "vyre.if"(%37) ({
        "vyre.trap"(%26) {tag = "t"} : (ui32) -> ()
        "vyre.resume"() {tag = "t"} : () -> ()
        "vyre.return"() : () -> ()
        gpu.yield
      }, {
      }) : (ui32) -> ()
      "vyre.block"() ({
        %38 = "vyre.load"(%2, %26) : (!vyre.buf<ui8>, ui32) -> tensor<1xi8>
        %39 = "vyre.cast"(%38) {to = f32} : (tensor<1xi8>) -> f32
        %40 = "vyre.let"(%39) {name = "r"} : (f32) -> f32
        %41 = "vyre.fma"(%40, %40, %40) : (f32, f32, f32) -> f32
        %42 = "vyre.select"(%26, %41, %40) : (ui32, f32, f32) -> f32
        %43 = "vyre.argument"(%42) : (f32) -> !vyre.any
        %44 = "vyre.argument"(%1) : (!vyre.buf<ui32>) -> !vyre.any
        %45 = "vyre.call"(%43, %44) {callee = "f"} : (!vyre.any, !vyre.any) -> !vyre.any
        "vyre.store"(%0, %26, %45) : (!vyre.buf<ui32>, ui32, !vyre.any) -> ()
        gpu.yield
      }) : () -> ()
      "vyre.barrier"() {ordering = "grid_sync"} : () -> ()
      "vyre.indirect_dispatch"(%1) {offset = 4 : i64} : (!vyre.buf<ui32>) -> ()
      "vyre.async_load"(%1, %0, %26, %26) {tag = "in"} : (!vyre.buf<ui32>, !vyre.buf<ui32>, ui32, ui32) -> ()
      "vyre.async_store"(%1, %0, %26, %26) {tag = "out"} : (!vyre.buf<ui32>, !vyre.buf<ui32>, ui32, ui32) -> ()
      "vyre.async_wait"() {tag = "in"} : () -> ()
      "vyre.all_reduce"(%0) {group = 0 : i64, op = "sum"} : (!vyre.buf<ui32>) -> ()
      "vyre.all_gather"(%1, %0) {group = 0 : i64} : (!vyre.buf<ui32>, !vyre.buf<ui32>) -> ()
      "vyre.reduce_scatter"(%1, %0) {group = 0 : i64, op = "max"} : (!vyre.buf<ui32>, !vyre.buf<ui32>) -> ()
      "vyre.broadcast"(%0) {group = 0 : i64, root = 2 : i64} : (!vyre.buf<ui32>) -> ()
      gpu.yield
    }) {generator = "g", source = "parent"} : () -> ()
    gpu.yield
  }) {non_composable, op_id = "every::op", sym_name = "statements", workgroup_size = array<i64: 64, 2, 1>} : () -> ()
  "vyre.program"() ({
    %0 = "vyre.buffer"() {access = "read_write", count = 4 : i64, live_out, name = "out", output} : () -> !vyre.buf<ui32>
    "vyre.region"() ({
      %1 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %2 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %3 = "vyre.add"(%1, %2) : (ui32, ui32) -> ui32
      %4 = "vyre.let"(%3) {name = "v0"} : (ui32) -> ui32
      %5 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %6 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %7 = "vyre.sub"(%5, %6) : (ui32, ui32) -> ui32
      %8 = "vyre.let"(%7) {name = "v1"} : (ui32) -> ui32
      %9 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %10 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %11 = "vyre.mul"(%9, %10) : (ui32, ui32) -> ui32
      %12 = "vyre.let"(%11) {name = "v2"} : (ui32) -> ui32
      %13 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %14 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %15 = "vyre.div"(%13, %14) : (ui32, ui32) -> ui32
      %16 = "vyre.let"(%15) {name = "v3"} : (ui32) -> ui32
      %17 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %18 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %19 = "vyre.mod"(%17, %18) : (ui32, ui32) -> ui32
      %20 = "vyre.let"(%19) {name = "v4"} : (ui32) -> ui32
      %21 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %22 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %23 = "vyre.wrapping_add"(%21, %22) : (ui32, ui32) -> ui32
      %24 = "vyre.let"(%23) {name = "v5"} : (ui32) -> ui32
      %25 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %26 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %27 = "vyre.wrapping_sub"(%25, %26) : (ui32, ui32) -> ui32
      %28 = "vyre.let"(%27) {name = "v6"} : (ui32) -> ui32
      %29 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %30 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %31 = "vyre.saturating_add"(%29, %30) : (ui32, ui32) -> ui32
      %32 = "vyre.let"(%31) {name = "v7"} : (ui32) -> ui32
      %33 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %34 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %35 = "vyre.saturating_sub"(%33, %34) : (ui32, ui32) -> ui32
      %36 = "vyre.let"(%35) {name = "v8"} : (ui32) -> ui32
      %37 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %38 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %39 = "vyre.saturating_mul"(%37, %38) : (ui32, ui32) -> ui32
      %40 = "vyre.let"(%39) {name = "v9"} : (ui32) -> ui32
      %41 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %42 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %43 = "vyre.mul_high"(%41, %42) : (ui32, ui32) -> ui32
      %44 = "vyre.let"(%43) {name = "v10"} : (ui32) -> ui32
      %45 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %46 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %47 = "vyre.abs_diff"(%45, %46) : (ui32, ui32) -> ui32
      %48 = "vyre.let"(%47) {name = "v11"} : (ui32) -> ui32
      %49 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %50 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %51 = "vyre.min"(%49, %50) : (ui32, ui32) -> ui32
      %52 = "vyre.let"(%51) {name = "v12"} : (ui32) -> ui32
      %53 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %54 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %55 = "vyre.max"(%53, %54) : (ui32, ui32) -> ui32
      %56 = "vyre.let"(%55) {name = "v13"} : (ui32) -> ui32
      %57 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %58 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %59 = "vyre.bit_and"(%57, %58) : (ui32, ui32) -> ui32
      %60 = "vyre.let"(%59) {name = "v14"} : (ui32) -> ui32
      %61 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %62 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %63 = "vyre.bit_or"(%61, %62) : (ui32, ui32) -> ui32
      %64 = "vyre.let"(%63) {name = "v15"} : (ui32) -> ui32
      %65 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %66 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %67 = "vyre.bit_xor"(%65, %66) : (ui32, ui32) -> ui32
      %68 = "vyre.let"(%67) {name = "v16"} : (ui32) -> ui32
      %69 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %70 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %71 = "vyre.shl"(%69, %70) : (ui32, ui32) -> ui32
      %72 = "vyre.let"(%71) {name = "v17"} : (ui32) -> ui32
      %73 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %74 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %75 = "vyre.shr"(%73, %74) : (ui32, ui32) -> ui32
      %76 = "vyre.let"(%75) {name = "v18"} : (ui32) -> ui32
      %77 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %78 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %79 = "vyre.rotate_left"(%77, %78) : (ui32, ui32) -> ui32
      %80 = "vyre.let"(%79) {name = "v19"} : (ui32) -> ui32
      %81 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %82 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %83 = "vyre.rotate_right"(%81, %82) : (ui32, ui32) -> ui32
      %84 = "vyre.let"(%83) {name = "v20"} : (ui32) -> ui32
      %85 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %86 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %87 = "vyre.eq"(%85, %86) : (ui32, ui32) -> i1
      %88 = "vyre.let"(%87) {name = "v21"} : (i1) -> i1
      %89 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %90 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %91 = "vyre.ne"(%89, %90) : (ui32, ui32) -> i1
      %92 = "vyre.let"(%91) {name = "v22"} : (i1) -> i1
      %93 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %94 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %95 = "vyre.lt"(%93, %94) : (ui32, ui32) -> i1
      %96 = "vyre.let"(%95) {name = "v23"} : (i1) -> i1
      %97 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %98 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %99 = "vyre.gt"(%97, %98) : (ui32, ui32) -> i1
      %100 = "vyre.let"(%99) {name = "v24"} : (i1) -> i1
      %101 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %102 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %103 = "vyre.le"(%101, %102) : (ui32, ui32) -> i1
      %104 = "vyre.let"(%103) {name = "v25"} : (i1) -> i1
      %105 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %106 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %107 = "vyre.ge"(%105, %106) : (ui32, ui32) -> i1
      %108 = "vyre.let"(%107) {name = "v26"} : (i1) -> i1
      %109 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %110 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %111 = "vyre.and"(%109, %110) : (ui32, ui32) -> i1
      %112 = "vyre.let"(%111) {name = "v27"} : (i1) -> i1
      %113 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %114 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %115 = "vyre.or"(%113, %114) : (ui32, ui32) -> i1
      %116 = "vyre.let"(%115) {name = "v28"} : (i1) -> i1
      %117 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %118 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %119 = "vyre.shuffle"(%117, %118) : (ui32, ui32) -> !vyre.any
      %120 = "vyre.let"(%119) {name = "v29"} : (!vyre.any) -> !vyre.any
      %121 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %122 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %123 = "vyre.ballot"(%121, %122) : (ui32, ui32) -> !vyre.any
      %124 = "vyre.let"(%123) {name = "v30"} : (!vyre.any) -> !vyre.any
      %125 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %126 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %127 = "vyre.wave_reduce"(%125, %126) : (ui32, ui32) -> !vyre.any
      %128 = "vyre.let"(%127) {name = "v31"} : (!vyre.any) -> !vyre.any
      %129 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %130 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %131 = "vyre.wave_broadcast"(%129, %130) : (ui32, ui32) -> !vyre.any
      %132 = "vyre.let"(%131) {name = "v32"} : (!vyre.any) -> !vyre.any
      %133 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %134 = "vyre.local_id"() {axis = 1 : i64} : () -> ui32
      %135 = "vyre.opaque_binary"(%133, %134) {id = 2147483649 : i64} : (ui32, ui32) -> !vyre.any
      %136 = "vyre.let"(%135) {name = "v33"} : (!vyre.any) -> !vyre.any
      %137 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %138 = "vyre.negate"(%137) : (ui32) -> ui32
      %139 = "vyre.let"(%138) {name = "v34"} : (ui32) -> ui32
      %140 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %141 = "vyre.bit_not"(%140) : (ui32) -> ui32
      %142 = "vyre.let"(%141) {name = "v35"} : (ui32) -> ui32
      %143 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %144 = "vyre.logical_not"(%143) : (ui32) -> i1
      %145 = "vyre.let"(%144) {name = "v36"} : (i1) -> i1
      %146 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %147 = "vyre.popcount"(%146) : (ui32) -> ui32
      %148 = "vyre.let"(%147) {name = "v37"} : (ui32) -> ui32
      %149 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %150 = "vyre.clz"(%149) : (ui32) -> ui32
      %151 = "vyre.let"(%150) {name = "v38"} : (ui32) -> ui32
      %152 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %153 = "vyre.ctz"(%152) : (ui32) -> ui32
      %154 = "vyre.let"(%153) {name = "v39"} : (ui32) -> ui32
      %155 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %156 = "vyre.reverse_bits"(%155) : (ui32) -> ui32
      %157 = "vyre.let"(%156) {name = "v40"} : (ui32) -> ui32
      %158 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %159 = "vyre.unpack4_low"(%158) : (ui32) -> ui32
      %160 = "vyre.let"(%159) {name = "v41"} : (ui32) -> ui32
      %161 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %162 = "vyre.unpack4_high"(%161) : (ui32) -> ui32
      %163 = "vyre.let"(%162) {name = "v42"} : (ui32) -> ui32
      %164 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %165 = "vyre.unpack8_low"(%164) : (ui32) -> ui32
      %166 = "vyre.let"(%165) {name = "v43"} : (ui32) -> ui32
      %167 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %168 = "vyre.unpack8_high"(%167) : (ui32) -> ui32
      %169 = "vyre.let"(%168) {name = "v44"} : (ui32) -> ui32
      %170 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %171 = "vyre.abs"(%170) : (f32) -> f32
      %172 = "vyre.let"(%171) {name = "v45"} : (f32) -> f32
      %173 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %174 = "vyre.sign"(%173) : (f32) -> f32
      %175 = "vyre.let"(%174) {name = "v46"} : (f32) -> f32
      %176 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %177 = "vyre.floor"(%176) : (f32) -> f32
      %178 = "vyre.let"(%177) {name = "v47"} : (f32) -> f32
      %179 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %180 = "vyre.ceil"(%179) : (f32) -> f32
      %181 = "vyre.let"(%180) {name = "v48"} : (f32) -> f32
      %182 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %183 = "vyre.round"(%182) : (f32) -> f32
      %184 = "vyre.let"(%183) {name = "v49"} : (f32) -> f32
      %185 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %186 = "vyre.trunc"(%185) : (f32) -> f32
      %187 = "vyre.let"(%186) {name = "v50"} : (f32) -> f32
      %188 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %189 = "vyre.sqrt"(%188) : (f32) -> f32
      %190 = "vyre.let"(%189) {name = "v51"} : (f32) -> f32
      %191 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %192 = "vyre.inverse_sqrt"(%191) : (f32) -> f32
      %193 = "vyre.let"(%192) {name = "v52"} : (f32) -> f32
      %194 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %195 = "vyre.reciprocal"(%194) : (f32) -> f32
      %196 = "vyre.let"(%195) {name = "v53"} : (f32) -> f32
      %197 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %198 = "vyre.exp"(%197) : (f32) -> f32
      %199 = "vyre.let"(%198) {name = "v54"} : (f32) -> f32
      %200 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %201 = "vyre.exp2"(%200) : (f32) -> f32
      %202 = "vyre.let"(%201) {name = "v55"} : (f32) -> f32
      %203 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %204 = "vyre.log"(%203) : (f32) -> f32
      %205 = "vyre.let"(%204) {name = "v56"} : (f32) -> f32
      %206 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %207 = "vyre.log2"(%206) : (f32) -> f32
      %208 = "vyre.let"(%207) {name = "v57"} : (f32) -> f32
      %209 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %210 = "vyre.sin"(%209) : (f32) -> f32
      %211 = "vyre.let"(%210) {name = "v58"} : (f32) -> f32
      %212 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %213 = "vyre.cos"(%212) : (f32) -> f32
      %214 = "vyre.let"(%213) {name = "v59"} : (f32) -> f32
      %215 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %216 = "vyre.tan"(%215) : (f32) -> f32
      %217 = "vyre.let"(%216) {name = "v60"} : (f32) -> f32
      %218 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %219 = "vyre.asin"(%218) : (f32) -> f32
      %220 = "vyre.let"(%219) {name = "v61"} : (f32) -> f32
      %221 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %222 = "vyre.acos"(%221) : (f32) -> f32
      %223 = "vyre.let"(%222) {name = "v62"} : (f32) -> f32
      %224 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %225 = "vyre.atan"(%224) : (f32) -> f32
      %226 = "vyre.let"(%225) {name = "v63"} : (f32) -> f32
      %227 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %228 = "vyre.sinh"(%227) : (f32) -> f32
      %229 = "vyre.let"(%228) {name = "v64"} : (f32) -> f32
      %230 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %231 = "vyre.cosh"(%230) : (f32) -> f32
      %232 = "vyre.let"(%231) {name = "v65"} : (f32) -> f32
      %233 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %234 = "vyre.tanh"(%233) : (f32) -> f32
      %235 = "vyre.let"(%234) {name = "v66"} : (f32) -> f32
      %236 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %237 = "vyre.is_nan"(%236) : (f32) -> i1
      %238 = "vyre.let"(%237) {name = "v67"} : (i1) -> i1
      %239 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %240 = "vyre.is_inf"(%239) : (f32) -> i1
      %241 = "vyre.let"(%240) {name = "v68"} : (i1) -> i1
      %242 = "vyre.constant"() {value = 2.000000e+00 : f32} : () -> f32
      %243 = "vyre.is_finite"(%242) : (f32) -> i1
      %244 = "vyre.let"(%243) {name = "v69"} : (i1) -> i1
      %245 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %246 = "vyre.opaque_unary"(%245) {id = 2147483649 : i64} : (ui32) -> !vyre.any
      %247 = "vyre.let"(%246) {name = "v70"} : (!vyre.any) -> !vyre.any
      %248 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %249 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %250 = "vyre.atomic"(%0, %248, %249) {op = "fetch_nand"} : (!vyre.buf<ui32>, ui32, ui32) -> ui32
      %251 = "vyre.let"(%250) {name = "v71"} : (ui32) -> ui32
      %252 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %253 = "vyre.invocation_id"() {axis = 0 : i64} : () -> ui32
      %254 = "vyre.atomic"(%0, %252, %253) {op = 2147483649 : i64} : (!vyre.buf<ui32>, ui32, ui32) -> ui32
      %255 = "vyre.let"(%254) {name = "v72"} : (ui32) -> ui32
      %256 = "vyre.constant"() {value = 0 : ui32} : () -> ui32
      %257 = "vyre.constant"() {value = true} : () -> i1
      %258 = "vyre.constant"() {value = 2 : ui32} : () -> ui32
      %259 = "vyre.atomic"(%0, %256, %257, %258) {op = "compare_exchange"} : (!vyre.buf<ui32>, ui32, i1, ui32) -> ui32
      %260 = "vyre.let"(%259) {name = "v73"} : (ui32) -> ui32
      %261 = "vyre.workgroup_id"() {axis = 2 : i64} : () -> ui32
      %262 = "vyre.let"(%261) {name = "v74"} : (ui32) -> ui32
      %263 = "vyre.subgroup_size"() : () -> ui32
      %264 = "vyre.let"(%263) {name = "v75"} : (ui32) -> ui32
      %265 = "vyre.opaque"() {kind = "tests.dialect.seven", payload = "00ff"} : () -> ui32
      %266 = "vyre.let"(%265) {name = "v76"} : (ui32) -> ui32
      gpu.yield
    }) {generator = "vyre.program.root"} : () -> ()
    gpu.yield
  }) {sym_name = "operators", workgroup_size = array<i64: 1, 1, 1>} : () -> ()
  "vyre.program"() ({
    %0 = "vyre.buffer"() {access = "read_write", count = 4 : i64, live_out, name = "out", output} : () -> !vyre.buf<ui32>
    "vyre.region"() ({
      "vyre.opaque_statement"() {kind = "tests.dialect.tick", payload = ""} : () -> ()
      gpu.yield
    }) {generator = "vyre.program.root"} : () -> ()
    gpu.yield
  }) {sym_name = "extension", workgroup_size = array<i64: 1, 1, 1>} : () -> ()
  "vyre.program"() ({
    %0 = "vyre.buffer"() {access = "read_write", count = 4 : i64, live_out, name = "out", output} : () -> !vyre.buf<ui32>
    "vyre.region"() ({
      %1 = "vyre.constant"() {value = 0.000000e+00 : f32} : () -> f32
      %2 = "vyre.let"(%1) {name = "v0"} : (f32) -> f32
      %3 = "vyre.constant"() {value = -0.000000e+00 : f32} : () -> f32
      %4 = "vyre.let"(%3) {name = "v1"} : (f32) -> f32
      gpu.yield
    }) {generator = "vyre.program.root"} : () -> ()
    gpu.yield
  }) {sym_name = "zeros", workgroup_size = array<i64: 1, 1, 1>} : () -> ()
}
