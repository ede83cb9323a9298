// Two parts, of which the second is ill-typed.

"vyre.program"() ({
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()

// -----

"vyre.program"() ({
  %one = "vyre.constant"() {value = 1 : ui32} : () -> ui32
  %x = "vyre.sqrt"(%one) : (ui32) -> f32
  gpu.yield
}) {workgroup_size = array<i64: 1, 1, 1>} : () -> ()
