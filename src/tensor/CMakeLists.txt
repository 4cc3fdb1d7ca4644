target_sources(tenslet_objects PRIVATE
  compile.cpp copy.cpp dispatch.cpp history.cpp interop.cpp effect_recorder.cpp print.cpp tensor.cpp
  views.cpp warmup_trace.cpp watched.cpp)
