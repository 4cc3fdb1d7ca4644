target_sources(tenslet_objects PRIVATE
  child.cpp convolution.cpp layers.cpp members.cpp module.cpp projection.cpp quantize.cpp
  to_fp8.cpp transformer.cpp weight_parts.cpp)
