target_sources(tenslet_objects PRIVATE convolution.cpp layers.cpp module.cpp transformer.cpp)
