target_sources(tenslet_objects PRIVATE
  compile.cpp copy.cpp dispatch.cpp interop.cpp print.cpp tensor.cpp views.cpp)
