find_package(fmt REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(Threads REQUIRED)

# The only tests that need FFmpeg. Its command writes their files.
tenslet_test(media_tests
  SOURCES
    audio_test.cpp
    confinement_test.cpp
    ffmpeg_command.cpp
    picture_test.cpp
    pixel_budget_test.cpp
    transcribe_test.cpp
    ../fuzz/fuzz_test.cpp
    ../fuzz/pictures.cpp
    ../fuzz/recordings.cpp
    ../fuzz/target.cpp
    ../models/process.cpp
    ../models/tiny_gpt2.cpp
    ../models/tiny_model.cpp
    ../models/tiny_whisper.cpp
  LIBRARIES tenslet_media tenslet_models fmt::fmt JPEG::JPEG PkgConfig::utf8proc PNG::PNG
    Threads::Threads)
target_include_directories(media_tests PRIVATE ${PROJECT_SOURCE_DIR}/media)
target_compile_definitions(media_tests PRIVATE
  TENSLET_COMMAND="$<TARGET_FILE:tenslet_cli>" TENSLET_FUZZ_MEDIA)
add_dependencies(media_tests tenslet_cli)
