target_sources(tenslet_objects PRIVATE dtype.cpp sha256.cpp shape.cpp)
