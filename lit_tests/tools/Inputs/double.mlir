"vyre.program"() ({
  %data = "vyre.buffer"() {name = "data", access = "read_write", count = 4} : () -> !vyre.buf<ui32>
  %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
  %two = "vyre.constant"() {value = 2 : ui32} : () -> ui32
  %x = "vyre.load"(%data, %i) : (!vyre.buf<ui32>, ui32) -> ui32
  %again = "vyre.load"(%data, %i) : (!vyre.buf<ui32>, ui32) -> ui32
  %y = "vyre.mul"(%two, %x) : (ui32, ui32) -> ui32
  "vyre.store"(%data, %i, %y) : (!vyre.buf<ui32>, ui32, ui32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 4, 1, 1>} : () -> ()
