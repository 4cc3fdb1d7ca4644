find_package(GTest REQUIRED)

# Tests keep their kernels out of the user's own cache.
set(kernel_cache ${PROJECT_BINARY_DIR}/kernel-cache)

function(tenslet_configure_test name)
  tenslet_configure(${name})
  # Optimising test code costs more build time than it saves.
  target_compile_options(${name} PRIVATE -O0)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE GTest::gtest_main)
endfunction()

# tenslet_test(NAME SOURCES files... LIBRARIES targets...) makes one GoogleTest program. Link
# `tenslet` for the public API, or `tenslet_objects` to reach inside it.
function(tenslet_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${test_SOURCES})
  target_link_libraries(${name} PRIVATE ${test_LIBRARIES})
  tenslet_configure_test(${name})
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "TENSLET_CUDA_CHECKED=1;TENSLET_CACHE_DIR=${kernel_cache}")
endfunction()

foreach(folder autograd cases core cpu cuda webgpu distributed embedding ops optim io programs)
  add_subdirectory(${folder})
endforeach()
if(TENSLET_MODELS)
  add_subdirectory(bench)
  add_subdirectory(engine)
  add_subdirectory(models)
  add_subdirectory(fuzz)
  add_subdirectory(oracle)
endif()
if(TENSLET_MODELS AND TARGET tenslet_codecs)
  add_subdirectory(media)
endif()
