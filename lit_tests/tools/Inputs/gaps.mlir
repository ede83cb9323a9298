"vyre.program"() ({
  %y = "vyre.buffer"() {name = "y", binding = 7, access = "read_write", count = 8, output} : () -> !vyre.buf<ui32>
  %x = "vyre.buffer"() {name = "x", binding = 4, access = "read_only"} : () -> !vyre.buf<ui32>
  %k = "vyre.buffer"() {name = "k", binding = 2, access = "uniform", count = 1} : () -> !vyre.buf<ui32>
  %zero = "vyre.constant"() {value = 0 : ui32} : () -> ui32
  %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
  %item = "vyre.load"(%x, %i) : (!vyre.buf<ui32>, ui32) -> ui32
  %factor = "vyre.load"(%k, %zero) : (!vyre.buf<ui32>, ui32) -> ui32
  %product = "vyre.mul"(%item, %factor) : (ui32, ui32) -> ui32
  "vyre.store"(%y, %i, %product) : (!vyre.buf<ui32>, ui32, ui32) -> ()
  gpu.yield
}) {workgroup_size = array<i64: 8, 2, 1>} : () -> ()
