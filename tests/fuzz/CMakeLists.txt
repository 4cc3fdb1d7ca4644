# Part of the models' tests, whose tiny models are the seeds. libfuzzer/ is a project of its own.
include(command_readers.cmake)
target_sources(models_tests PRIVATE fuzz_test.cpp models.cpp pictures.cpp recordings.cpp target.cpp
  tokenizers.cpp weights.cpp ../models/tiny_whisper.cpp ${command_readers})
target_include_directories(models_tests PRIVATE ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(models_tests PRIVATE ${command_reader_libraries})
