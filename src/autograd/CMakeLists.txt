target_sources(tenslet_objects PRIVATE arithmetic.cpp engine.cpp sum.cpp)
