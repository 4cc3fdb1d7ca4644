target_sources(tenslet_objects PRIVATE plan.cpp make_plan.cpp print.cpp for_each.cpp)
target_sources(tenslet_objects PRIVATE space.cpp map.cpp reduce.cpp rows.cpp
  indexed_write.cpp quantize.cpp row_gradients.cpp resample.cpp sample.cpp scatter.cpp)

target_sources(tenslet_objects PRIVATE tiles.cpp attention.cpp attention_blocks.cpp attention_pass.cpp attention_decode.cpp attention_sm90.cpp
  attention_paged.cpp
  matmul.cpp convolution.cpp patches.cpp gemm.cpp gemm_mma.cpp gemm_simt.cpp gemm_sm90.cpp gemm_sm90_tiles.cpp)
target_sources(tenslet_objects PRIVATE dequantize.cpp quantized_gemm.cpp quantized_gemm_tiles.cpp)
target_sources(tenslet_objects PRIVATE along_axis.cpp radix_sort.cpp scan.cpp search.cpp sort.cpp)
target_sources(tenslet_objects PRIVATE depthwise.cpp direct_conv.cpp pool.cpp)
target_sources(tenslet_objects PRIVATE resident.cpp resident_phases.cpp)
