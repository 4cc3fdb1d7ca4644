target_sources(tenslet_models PRIVATE
  bert.cpp
  families.cpp
  gpt2.cpp
  resnet.cpp
  whisper.cpp)
