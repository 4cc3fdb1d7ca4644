target_sources(tenslet_models PRIVATE
  cached_decoder.cpp
  causal_lm.cpp
  generation_settings.cpp
  logits_processor.cpp
  sampler.cpp
  whisper_decoder.cpp)
