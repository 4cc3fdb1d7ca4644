target_sources(tenslet_models PRIVATE
  batches.cpp
  classify.cpp
  embed.cpp
  generate.cpp
  image_processor.cpp
  perplexity.cpp
  pipeline.cpp
  predictions.cpp
  resize.cpp)

add_subdirectory(transcribe)
