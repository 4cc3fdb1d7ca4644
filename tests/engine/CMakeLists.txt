find_package(Threads REQUIRED)

tenslet_test(engine_tests
  SOURCES batching_test.cpp grammar_test.cpp request_test.cpp
  LIBRARIES tenslet_models Threads::Threads)

# TSan sees lavapipe's LLVM take locks but not drop them, and its deadlock detector then overflows.
set_property(TEST engine_tests PROPERTY ENVIRONMENT_MODIFICATION
  TSAN_OPTIONS=path_list_append:detect_deadlocks=0)
