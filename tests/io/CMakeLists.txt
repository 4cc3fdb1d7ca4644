tenslet_test(io_tests SOURCES load_test.cpp save_test.cpp sha256_test.cpp LIBRARIES tenslet)
