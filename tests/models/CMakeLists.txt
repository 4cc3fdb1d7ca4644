find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)

tenslet_test(models_tests
  SOURCES
    batches_test.cpp
    bert_test.cpp
    block_test.cpp
    chat_test.cpp
    command_test.cpp
    embedder_test.cpp
    finetune_test.cpp
    gguf_test.cpp
    gpt2_test.cpp
    hostile_test.cpp
    hub_test.cpp
    loading_test.cpp
    mock_hub.cpp
    process.cpp
    released_test.cpp
    tiny_gpt2.cpp
    tiny_model.cpp
    tokenizer_test.cpp
    ${PROJECT_SOURCE_DIR}/models/tasks/batches.cpp
  LIBRARIES tenslet_hub nlohmann_json::nlohmann_json Threads::Threads)
target_include_directories(models_tests PRIVATE ${PROJECT_SOURCE_DIR}/models)
target_compile_definitions(models_tests PRIVATE TENSLET_COMMAND="$<TARGET_FILE:tenslet_cli>"
  TENSLET_RELEASED_FILES="${CMAKE_CURRENT_SOURCE_DIR}/released")
add_dependencies(models_tests tenslet_cli)

tenslet_test(llama_test SOURCES llama_test.cpp LIBRARIES tenslet_models)

find_package(fmt REQUIRED)
tenslet_test(pipeline_test
  SOURCES pipeline_test.cpp ${PROJECT_SOURCE_DIR}/models/tasks/pipeline.cpp
  LIBRARIES tenslet_models fmt::fmt Threads::Threads)
target_include_directories(pipeline_test PRIVATE ${PROJECT_SOURCE_DIR}/models)

set(transcription ${PROJECT_SOURCE_DIR}/models/tasks/transcribe)
tenslet_test(speech_tests
  SOURCES
    pauses_test.cpp
    tiny_gpt2.cpp
    tiny_model.cpp
    tiny_whisper.cpp
    whisper_test.cpp
    windows_test.cpp
    ${transcription}/cutter.cpp
    ${transcription}/pauses.cpp
    ${transcription}/rules.cpp
    ${transcription}/voice_activity.cpp
    ${transcription}/windows.cpp
  LIBRARIES tenslet_models fmt::fmt Threads::Threads)
target_include_directories(speech_tests PRIVATE ${PROJECT_SOURCE_DIR}/models)

# A program of its own, because a command starts out with its parent's peak of memory.
tenslet_test(growth_test
  SOURCES growth_test.cpp process.cpp tiny_gpt2.cpp tiny_model.cpp
  LIBRARIES tenslet::models nlohmann_json::nlohmann_json)
target_compile_definitions(growth_test PRIVATE TENSLET_COMMAND="$<TARGET_FILE:tenslet_cli>")
add_dependencies(growth_test tenslet_cli)

if(TENSLET_MEDIA)
  find_package(PNG REQUIRED)
  tenslet_test(vision_tests
    SOURCES classify_test.cpp process.cpp resnet_test.cpp
    LIBRARIES tenslet_models nlohmann_json::nlohmann_json PNG::PNG)
  target_compile_definitions(vision_tests PRIVATE TENSLET_COMMAND="$<TARGET_FILE:tenslet_cli>")
  add_dependencies(vision_tests tenslet_cli)
endif()
