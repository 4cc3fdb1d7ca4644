target_sources(tenslet_models PRIVATE
  checkpoint.cpp
  json.cpp
  text_file.cpp
  weight_sources.cpp
  weights.cpp)
