tenslet_test(core_tests
  SOURCES allocator_test.cpp compile_test.cpp device_test.cpp fusion_test.cpp interop_test.cpp
    lazy_backend.cpp overlap_test.cpp random_program_test.cpp recompute_test.cpp replay_test.cpp
    host_test.cpp profile_test.cpp stream_test.cpp tensor_test.cpp warm_up_test.cpp
  LIBRARIES tenslet_objects)
