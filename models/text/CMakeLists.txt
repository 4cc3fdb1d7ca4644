target_sources(tenslet_models PRIVATE
  bpe.cpp
  bpe_tables.cpp
  normalizer.cpp
  tokenizer_files.cpp
  tokens.cpp
  wordpiece.cpp)
