target_sources(tenslet_models PRIVATE
  architecture.cpp
  convert.cpp
  model.cpp
  pre_tokenizers.cpp
  read_config.cpp
  read_tokenizer.cpp
  read_weights.cpp
  write_config.cpp
  write_tokenizer.cpp)
