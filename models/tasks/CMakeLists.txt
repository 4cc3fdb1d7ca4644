target_sources(tenslet_models PRIVATE
  answer_text.cpp
  batches.cpp
  classify.cpp
  embed.cpp
  generate.cpp
  image_processor.cpp
  perplexity.cpp
  resize.cpp)

add_subdirectory(transcribe)
