target_sources(tenslet_objects PRIVATE expr.cpp operand.cpp work.cpp)
