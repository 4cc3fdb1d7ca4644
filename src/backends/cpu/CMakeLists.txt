include(${PROJECT_SOURCE_DIR}/cmake/highway.cmake)

target_sources(tenslet_objects PRIVATE
  backend.cpp pool.cpp program.cpp tiling.cpp
  kernels/attention.cpp kernels/copy.cpp kernels/gather.cpp kernels/map.cpp kernels/matmul.cpp
  kernels/matmul_packed.cpp kernels/matmul_skinny.cpp kernels/reduce.cpp kernels/rows.cpp
  kernels/attention_bf16.cpp kernels/attention_gradient.cpp
  kernels/norm_gradient.cpp kernels/scatter.cpp
  simd/routines.cpp)
target_sources(tenslet_objects PRIVATE kernels/collective.cpp kernels/for_each.cpp kernels/quantize.cpp)
target_sources(tenslet_objects PRIVATE kernels/indexed_write.cpp kernels/sample.cpp)
target_sources(tenslet_objects PRIVATE kernels/scan.cpp kernels/sort.cpp)
target_sources(tenslet_objects PRIVATE
  kernels/convolution.cpp kernels/convolution_packed.cpp kernels/convolution_weights.cpp
  kernels/patches.cpp kernels/pooling.cpp)
target_sources(tenslet_objects PRIVATE
  kernels/cached_attention.cpp kernels/dequantize.cpp kernels/matmul_quantized.cpp
  kernels/paged_cache.cpp simd/quantized_routines.cpp)
target_sources(tenslet_objects PRIVATE
  kernels/matmul_floats.cpp kernels/matmul_int8.cpp simd/amx.cpp simd/dot_routines.cpp)
# Only the sources in simd/ include Highway.
target_link_libraries(tenslet_objects PRIVATE $<LINK_ONLY:tenslet_highway>)

# The vector math recovers rounding errors, which a multiply and add fused unasked would spoil.
# Blocks hold floats and integers in turn.
# Unoptimised, every lane operation is a call, so debug builds optimise these files too.
set_source_files_properties(
  simd/amx.cpp simd/dot_routines.cpp simd/routines.cpp simd/quantized_routines.cpp
  TARGET_DIRECTORY tenslet_objects
  PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=off;-fno-strict-aliasing;-isystem${highway}")
