target_sources(tenslet_models PRIVATE
  adapter.cpp
  classification.cpp
  datasets.cpp
  new_head.cpp
  next_token.cpp
  objective.cpp
  records.cpp
  trainer.cpp
  trainer_files.cpp)
