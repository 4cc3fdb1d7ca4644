target_sources(tenslet_models PRIVATE
  block.cpp
  parts.cpp
  sentence_head.cpp
  text_encoder.cpp)
