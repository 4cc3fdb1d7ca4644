target_sources(tenslet_models PRIVATE
  architecture.cpp
  bert.cpp
  gpt2.cpp
  resnet.cpp
  resnet_files.cpp
  whisper.cpp
  whisper_config.cpp)
