if(TARGET tenslet_cuda_headers)
  add_executable(tenslet_sweep main.cpp problems.cpp)
  tenslet_configure(tenslet_sweep)
  target_link_libraries(tenslet_sweep PRIVATE tenslet_objects tenslet_cuda_headers)

  enable_testing()
  # Any card with tensor cores runs the tiles of those that have 99 KiB of shared memory.
  add_test(NAME cuda_small_tiles_test COMMAND tenslet_sweep --shared 99 --tolerance 0.01
    gemm:1000x520x776:f16:mma:bias gemm:1000x520x776:f16:mma:ta:tb gemm:300x264x40:f16:mma
    gemm:7x520x4128:q8_0:f16:mma:bias gemm:60x522x4128:q6_k:f16:mma)
  set_tests_properties(cuda_small_tiles_test PROPERTIES SKIP_REGULAR_EXPRESSION "no CUDA device")
endif()
