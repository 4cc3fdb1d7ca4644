find_package(fmt REQUIRED)

# The workloads of `tenslet bench`, on the public API alone.
add_library(tenslet_bench STATIC benchmark.cpp convolutions.cpp gpt2.cpp optimizers.cpp resnet.cpp rows.cpp workload.cpp)
tenslet_configure(tenslet_bench)
target_sources(tenslet_bench PRIVATE decoding_attention.cpp encoders.cpp fp8.cpp llama.cpp quantized.cpp random_rows.cpp)
target_include_directories(tenslet_bench PUBLIC .)
target_link_libraries(tenslet_bench PUBLIC tenslet PRIVATE tenslet_models fmt::fmt)
