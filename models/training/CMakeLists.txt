target_sources(tenslet_models PRIVATE
  sequences.cpp
  trainer.cpp)
