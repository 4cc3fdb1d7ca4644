target_sources(tenslet_objects PRIVATE convolution.cpp layers.cpp module.cpp projection.cpp to_fp8.cpp transformer.cpp)
