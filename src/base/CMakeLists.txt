target_sources(tenslet_objects PRIVATE dtype.cpp shape.cpp)
