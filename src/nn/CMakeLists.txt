target_sources(tenslet_objects PRIVATE
  child.cpp convolution.cpp deepcopy.cpp layers.cpp members.cpp module.cpp projection.cpp
  quantize.cpp recurrent.cpp to_fp8.cpp transformer.cpp traversal.cpp weight_parts.cpp)
target_sources(tenslet_objects PRIVATE channel_norms.cpp lora.cpp)
