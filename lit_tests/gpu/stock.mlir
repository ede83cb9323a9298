// REQUIRES: mlir-opt-22, spirv-val
// RUN: vyre-opt %s --vyre-gpu-pipeline -o %t.gpu

// RUN: mlir-opt-22 %t.gpu --gpu-async-region --convert-math-to-llvm \
// RUN:   --gpu-lower-to-nvvm-pipeline='cubin-format=isa cubin-chip=sm_80 cubin-features=+ptx80' -o %t.ptx
// RUN: FileCheck %s --input-file=%t.ptx --check-prefix=PTX
// RUN: not grep -e fma -e __nv_ %t.ptx
// RUN: mlir-translate-22 --mlir-to-llvmir %t.ptx | FileCheck %s --check-prefix=HOST

// PTX: .entry stage0
// PTX-SAME: mul.rn.f32
// PTX-SAME: add.rn.f32
// PTX-SAME: .cas.b32
// HOST: define i32 @step(
// HOST: call void @mgpuLaunchKernel

// RUN: mlir-opt-22 %t.gpu --convert-scf-to-cf --convert-math-to-llvm --convert-gpu-to-rocdl=chipset=gfx90a \
// RUN:   --reconcile-unrealized-casts --rocdl-attach-target=chip=gfx90a -o %t.rocdl
// RUN: FileCheck %s --input-file=%t.rocdl --check-prefix=ROCDL
// RUN: not grep __ocml %t.rocdl
// RUN: mlir-opt-22 %t.rocdl --gpu-module-to-binary=format=isa -o %t.amd
// RUN: FileCheck %s --input-file=%t.amd --check-prefix=AMD
// RUN: not grep -e v_fma -e v_mac_f32 %t.amd

// ROCDL: rocdl.kernel
// ROCDL: llvm.cmpxchg
// AMD: v_mul_f32
// AMD-SAME: v_add_f32

// RUN: vyre-opt %s --vyre-gpu-pipeline=spirv -o %t.vulkan
// RUN: mlir-opt-22 %t.vulkan --spirv-attach-target='ver=v1.3 client_api=Vulkan \
// RUN:   caps=Shader,Int64,SignedZeroInfNanPreserve,RoundingModeRTE,GroupNonUniformBallot,GroupNonUniformShuffle,GroupNonUniformArithmetic \
// RUN:   exts=SPV_KHR_storage_buffer_storage_class,SPV_KHR_float_controls' \
// RUN:   --convert-gpu-to-spirv --spirv-lower-abi-attrs --spirv-update-vce -o %t.spirv
// RUN: sed -n '/^  spirv.module/,/^  }/p' %t.spirv | mlir-translate-22 --no-implicit-module --serialize-spirv -o %t.spv
// RUN: spirv-val --target-env vulkan1.1 %t.spv
// RUN: spirv-dis %t.spv | FileCheck %s --check-prefix=SPIRV

// SPIRV: SignedZeroInfNanPreserve 32
// SPIRV: NoContraction
// SPIRV: OpFMul
// SPIRV: OpAtomicCompareExchange

"vyre.program"() ({
  %x = "vyre.buffer"() {name = "x", access = "read_write"} : () -> !vyre.buf<f32>
  %owner = "vyre.buffer"() {name = "owner", access = "read_write", binding = 1, count = 1} : () -> !vyre.buf<ui32>
  %i = "vyre.invocation_id"() {axis = 0} : () -> ui32
  %old = "vyre.load"(%x, %i) : (!vyre.buf<f32>, ui32) -> f32
  %square = "vyre.mul"(%old, %old) : (f32, f32) -> f32
  %sum = "vyre.add"(%square, %old) : (f32, f32) -> f32
  %whole = "vyre.floor"(%sum) : (f32) -> f32
  "vyre.store"(%x, %i, %whole) : (!vyre.buf<f32>, ui32, f32) -> ()
  %zero = "vyre.constant"() {value = 0 : ui32} : () -> ui32
  %seen = "vyre.atomic"(%owner, %zero, %zero, %i) {op = "compare_exchange"} : (!vyre.buf<ui32>, ui32, ui32, ui32) -> ui32
  gpu.yield
}) {sym_name = "step", workgroup_size = array<i64: 64, 1, 1>} : () -> ()
