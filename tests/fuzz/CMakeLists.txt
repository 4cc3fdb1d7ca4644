# Part of the models' tests, whose tiny models are the seeds. The targets for pictures and audio are
# part of the media's tests, and libfuzzer/ is a project of its own.
target_sources(models_tests PRIVATE fuzz_test.cpp gguf.cpp models.cpp target.cpp tokenizers.cpp
  weights.cpp ../models/tiny_whisper.cpp)
target_compile_definitions(models_tests PRIVATE TENSLET_FUZZ_MODELS)
if(TENSLET_ONNX)
  target_sources(models_tests PRIVATE onnx.cpp)
  target_link_libraries(models_tests PRIVATE tenslet_onnx)
  target_compile_definitions(models_tests PRIVATE TENSLET_FUZZ_ONNX)
endif()
