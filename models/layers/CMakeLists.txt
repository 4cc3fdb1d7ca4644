target_sources(tenslet_models PRIVATE
  sentence_head.cpp)
