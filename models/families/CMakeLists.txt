target_sources(tenslet_models PRIVATE
  bert.cpp
  decoder.cpp
  decoder_config.cpp
  families.cpp
  gemma3.cpp
  gpt2.cpp
  llama.cpp
  mistral.cpp
  phi3.cpp
  qwen2.cpp
  qwen3.cpp
  resnet.cpp
  whisper.cpp)
