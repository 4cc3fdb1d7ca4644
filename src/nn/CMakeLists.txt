target_sources(tenslet_objects PRIVATE layers.cpp module.cpp transformer.cpp)
