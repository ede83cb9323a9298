// RUN: vyre-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{stands outside a program}}
%one = "vyre.constant"() {value = 1 : ui32} : () -> ui32

// -----

func.func @f() {
// expected-error @below {{stands in 'func.func'}}
"vyre.program"() ({
  "vyre.return"() : () -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()
return
}

// -----

// expected-error @below {{cannot have `workgroup_size = array<i64: 0, 1, 1>`}}
"vyre.program"() ({
  gpu.yield
}) {workgroup_size = array<i64: 0, 1, 1>} : () -> ()

// -----

// expected-error @below {{has two buffers named "b"}}
"vyre.program"() ({
  %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<ui32>
  %c = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<ui32>
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

// expected-error @below {{holds 'arith.constant', which no program can}}
"vyre.program"() ({
  %x = arith.constant 1 : i32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  // expected-error @below {{has no body}}
  "vyre.block"() ({}) : () -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  // expected-error @below {{has a region of several blocks}}
  "vyre.block"() ({
    gpu.yield
^next:
    gpu.yield
  }) : () -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  // expected-error @below {{has a block that ends wrongly}}
  "vyre.block"() ({
    gpu.yield %one : ui32
  }) : () -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  // expected-error @below {{has a block with the wrong arguments. Fix: give it one ui32}}
  "vyre.loop"(%one, %one) ({
^body(%k: si32):
    gpu.yield
  }) : (ui32, ui32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  "vyre.block"() ({
    // expected-error @below {{is nested in a statement}}
    %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<ui32>
    gpu.yield
  }) : () -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  // expected-error @below {{lacks `name`}}
  %b = "vyre.buffer"() {access = "read_write"} : () -> !vyre.buf<ui32>
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  // expected-error @below {{cannot have `access = "rw"`. Fix: give one of "read_only"}}
  %b = "vyre.buffer"() {name = "b", access = "rw"} : () -> !vyre.buf<ui32>
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  // expected-error @below {{cannot have `count = -1 : i64`. Fix: give an integer from 0 to 4294967295}}
  %b = "vyre.buffer"() {name = "b", access = "read_write", count = -1} : () -> !vyre.buf<ui32>
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  // expected-error @below {{cannot have `shape = ["at_least"]`}}
  %b = "vyre.buffer"() {name = "b", access = "read_write", shape = ["at_least"]} : () -> !vyre.buf<ui32>
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  // expected-error @below {{Fix: give a UTF-8 string}}
  %b = "vyre.buffer"() {name = "\FF", access = "read_write"} : () -> !vyre.buf<ui32>
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  // expected-error @below {{cannot have elements of type i32}}
  %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<i32>
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  // expected-error @below {{cannot have elements of type !vyre.vec<f32, [300]>}}
  %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<!vyre.vec<f32, [300]>>
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  // expected-error @below {{Fix: give it a type to hold}}
  %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<"ui32">
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  // expected-error @below {{cannot have `value = 1 : i32`}}
  %x = "vyre.constant"() {value = 1 : i32} : () -> i32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  // expected-error @below {{gives ui32, not f32}}
  %one = "vyre.constant"() {value = 1 : ui32} : () -> f32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  // expected-error @below {{gives ui32, not si32}}
  %x = "vyre.let"(%one) : (ui32) -> si32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  // expected-error @below {{cannot have a value of type index}}
  %x = "vyre.let"(%one) : (ui32) -> index
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<ui32>
  %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  // expected-error @below {{cannot have a value of type !vyre.buf<ui32>}}
  %x = "vyre.add"(%b, %one) : (!vyre.buf<ui32>, ui32) -> ui32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  // expected-error @below {{expects exactly 2 operands, but got 1}}
  %x = "vyre.add"(%one) : (ui32) -> ui32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  // expected-error @below {{expected base type 'vyre.buf'}}
  %x = "vyre.load"(%one, %one) : (ui32, ui32) -> ui32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  %f = "vyre.constant"() {value = 1.0 : f32} : () -> f32
  // expected-error @below {{cannot take ui32 and f32. Fix: cast, to give it operands of one type among ui32, si32, ui64, si64, f32, !vyre.double}}
  %x = "vyre.add"(%one, %f) : (ui32, f32) -> ui32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  // expected-error @below {{cannot take ui32}}
  %x = "vyre.sqrt"(%one) : (ui32) -> f32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %s = "vyre.constant"() {value = -1 : si32} : () -> si32
  // expected-error @below {{cannot take si32 and si32 and si32}}
  %x = "vyre.fma"(%s, %s, %s) : (si32, si32, si32) -> f32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %f = "vyre.constant"() {value = 1.0 : f32} : () -> f32
  // expected-error @below {{cannot take f32}}
  %x = "vyre.cast"(%f) {to = ui8} : (f32) -> ui32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %f = "vyre.constant"() {value = 1.0 : f32} : () -> f32
  // expected-error @below {{cannot take f32}}
  %x = "vyre.subgroup_reduce"(%f) {op = "xor"} : (f32) -> f32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  // expected-error @below {{cannot have `axis = 3 : i64`}}
  %i = "vyre.invocation_id"() {axis = 3} : () -> ui32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %f = "vyre.constant"() {value = 1.0 : f32} : () -> f32
  // expected-error @below {{puts f32 in a variable of ui32}}
  %v = "vyre.var"(%f) : (f32) -> !vyre.ref<ui32>
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  %s = "vyre.constant"() {value = -1 : si32} : () -> si32
  %v = "vyre.var"(%one) : (ui32) -> !vyre.ref<ui32>
  // expected-error @below {{puts si32 in a variable of ui32}}
  "vyre.assign"(%v, %s) : (!vyre.ref<ui32>, si32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %b = "vyre.buffer"() {name = "b", access = "read_only"} : () -> !vyre.buf<ui32>
  %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  // expected-error @below {{cannot change a "read_only" buffer}}
  "vyre.store"(%b, %one, %one) : (!vyre.buf<ui32>, ui32, ui32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %b = "vyre.buffer"() {name = "b", access = "workgroup"} : () -> !vyre.buf<ui32>
  %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  // expected-error @below {{cannot change a "workgroup" buffer}}
  %x = "vyre.atomic"(%b, %one, %one) {op = "add"} : (!vyre.buf<ui32>, ui32, ui32) -> ui32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<f32>
  %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  // expected-error @below {{cannot update elements of f32}}
  %x = "vyre.atomic"(%b, %one, %one) {op = "add"} : (!vyre.buf<f32>, ui32, ui32) -> ui32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<ui32>
  %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  // expected-error @below {{has 1 values after its index}}
  %x = "vyre.atomic"(%b, %one, %one) {op = "compare_exchange"} : (!vyre.buf<ui32>, ui32, ui32) -> ui32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<ui32>
  %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  // expected-error @below {{cannot have `ordering = "grid_sync"`}}
  %x = "vyre.atomic"(%b, %one, %one) {op = "add", ordering = "grid_sync"} : (!vyre.buf<ui32>, ui32, ui32) -> ui32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  // expected-error @below {{cannot have `ordering = "relaxed"`}}
  "vyre.barrier"() {ordering = "relaxed"} : () -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<ui32>
  // expected-error @below {{is used by an op that takes no arguments}}
  %a = "vyre.argument"(%b) : (!vyre.buf<ui32>) -> !vyre.any
  %x = "vyre.let"(%a) : (!vyre.any) -> !vyre.any
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

// expected-error @below {{is in version 2 of the dialect}}
"vyre.program"() ({
  gpu.yield
}) {version = 2, workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  // expected-error @below {{Fix: give bytes in hex digits}}
  "vyre.opaque_statement"() {kind = "k", payload = "xy"} : () -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %u = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  // expected-error @below {{has 1 operands}}
  %i = "vyre.index"(%u) {array = "a"} : (ui32) -> ui32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %f = "vyre.constant"() {value = 1.0 : f32} : () -> f32
  // expected-error @below {{cannot take f32 and f32}}
  %i = "vyre.index"(%f, %f) {array = "a"} : (f32, f32) -> ui32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %u = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  // expected-error @below {{gives ui32, not f32}}
  %i = "vyre.index"(%u, %u) {array = "a"} : (ui32, ui32) -> f32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<f16>
  %u = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  %f = "vyre.constant"() {value = 1.0 : f32} : () -> f32
  // expected-error @below {{cannot xor elements of f16}}
  %old = "vyre.typed_atomic"(%b, %u, %f) {op = "xor"} : (!vyre.buf<f16>, ui32, f32) -> f32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<f16>
  %u = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  %f = "vyre.constant"() {value = 1.0 : f32} : () -> f32
  // expected-error @below {{has 1 values after its index}}
  %old = "vyre.typed_atomic"(%b, %u, %f) {op = "compare_exchange"} : (!vyre.buf<f16>, ui32, f32) -> f32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<f16>
  %u = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  // expected-error @below {{cannot update elements of f16 with ui32}}
  %old = "vyre.typed_atomic"(%b, %u, %u) {op = "add"} : (!vyre.buf<f16>, ui32, ui32) -> ui32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %w = "vyre.constant"() {value = 1.0 : f64} : () -> f64
  // expected-error @below {{cannot show f64}}
  "vyre.print"(%w) {message = "{}"} : (f64) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %u = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  // expected-error @below {{the message has 2 fields for 1 values}}
  "vyre.fail"(%u) {message = "{} {}"} : (ui32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %f = "vyre.constant"() {value = 1.0 : f32} : () -> f32
  // expected-error @below {{is not a format for floats}}
  "vyre.print"(%f) {message = "{:x}"} : (f32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %f = "vyre.constant"() {value = 1.0 : f32} : () -> f32
  // expected-error @below {{is too wide}}
  "vyre.print"(%f) {message = "{:4000000000}"} : (f32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %b = "vyre.buffer"() {name = "b", access = "read_write"} : () -> !vyre.buf<f16>
  // expected-error @below {{cannot take its counts from 'b'}}
  "vyre.threads"(%b) {index = 0} : (!vyre.buf<f16>) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %u = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  // expected-error @below {{a Convert cannot give u8}}
  %x = "vyre.convert"(%u) {to = ui8} : (ui32) -> ui32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %u = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  // expected-error @below {{cannot take ui32. Fix: cast, to give it a value as wide as `to`}}
  %x = "vyre.bitcast"(%u) {to = f64} : (ui32) -> !vyre.double
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %u = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  // expected-error @below {{cannot take ui32. Fix: cast, to give it only f32 or only doubles}}
  %x = "vyre.erf"(%u) : (ui32) -> ui32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %u = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  %d = "vyre.convert"(%u) {to = f64} : (ui32) -> !vyre.double
  // expected-error @below {{cannot take !vyre.double. Fix: use a `vyre.convert` first}}
  %x = "vyre.cast"(%d) {to = f32} : (!vyre.double) -> f32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %u = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  %d = "vyre.convert"(%u) {to = f64} : (ui32) -> !vyre.double
  // expected-error @below {{cannot take ui32 and !vyre.double and ui32}}
  %x = "vyre.select"(%u, %d, %u) : (ui32, !vyre.double, ui32) -> !vyre.any
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %u = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  %d = "vyre.convert"(%u) {to = f64} : (ui32) -> !vyre.double
  // expected-error @below {{puts !vyre.double in a variable of !vyre.any}}
  %x = "vyre.var"(%d) : (!vyre.double) -> !vyre.ref<!vyre.any>
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %u = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  %d = "vyre.convert"(%u) {to = f64} : (ui32) -> !vyre.double
  %t = "vyre.local"() {name = "t", count = 2} : () -> !vyre.buf<ui32>
  // expected-error @below {{cannot put !vyre.double in elements of ui32}}
  "vyre.store"(%t, %u, %d) : (!vyre.buf<ui32>, ui32, !vyre.double) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  // expected-error @below {{the local array 't' has 0 elements of u32}}
  %t = "vyre.local"() {name = "t", count = 0} : () -> !vyre.buf<ui32>
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %u = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  // expected-error @below {{is used by 'vyre.atomic'}}
  %t = "vyre.local"() {name = "t", count = 2} : () -> !vyre.buf<ui32>
  %x = "vyre.atomic"(%t, %u, %u) {op = "add"} : (!vyre.buf<ui32>, ui32, ui32) -> ui32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()
