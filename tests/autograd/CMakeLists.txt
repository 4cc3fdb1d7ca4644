tenslet_test(autograd_tests
  SOURCES compiled_test.cpp custom_test.cpp engine_test.cpp view_test.cpp
  LIBRARIES tenslet)
