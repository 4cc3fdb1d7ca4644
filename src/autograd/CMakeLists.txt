target_sources(tenslet_objects PRIVATE
  arithmetic.cpp engine.cpp record.cpp sum.cpp)
