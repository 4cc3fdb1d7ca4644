target_sources(tenslet_objects PRIVATE copy.cpp dispatch.cpp print.cpp tensor.cpp views.cpp)
