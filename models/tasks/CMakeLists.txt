target_sources(tenslet_models PRIVATE
  answer_text.cpp
  batches.cpp
  classify.cpp
  embed.cpp
  embed_pictures.cpp
  generate.cpp
  image_processor.cpp
  perplexity.cpp
  picture_runner.cpp
  pipeline.cpp
  predictions.cpp
  resize.cpp
  tag.cpp
  text_classifier.cpp
  text_runner.cpp
  transcript_text.cpp)
# Its loops need the vectorizer, of which -O2 has only a part.
set_source_files_properties(resize.cpp TARGET_DIRECTORY tenslet_models PROPERTIES COMPILE_OPTIONS -O3)

add_subdirectory(transcribe)
