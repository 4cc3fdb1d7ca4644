target_sources(tenslet_models PRIVATE
  cached_decoder.cpp
  sampler.cpp)
