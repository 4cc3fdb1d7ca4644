target_sources(tenslet_objects PRIVATE
  checkpoint.cpp compile.cpp copy.cpp dependencies.cpp dispatch.cpp effect_recorder.cpp
  history.cpp interop.cpp print.cpp tensor.cpp views.cpp warmup_trace.cpp watched.cpp)
