# Part of the models' tests, whose tiny models are the seeds. libfuzzer/ is a project of its own.
target_sources(models_tests PRIVATE fuzz_test.cpp models.cpp target.cpp tokenizers.cpp weights.cpp
  ../models/tiny_whisper.cpp)
