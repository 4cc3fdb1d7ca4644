target_sources(tenslet_models PRIVATE
  attention.cpp
  block.cpp
  block_options.cpp
  parts.cpp
  pooling.cpp
  rope.cpp
  sentence_head.cpp
  text_encoder.cpp)
