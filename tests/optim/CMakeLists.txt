tenslet_test(tenslet_optim_tests
  SOURCES ../core/lazy_backend.cpp
    for_each_test.cpp formulas_test.cpp scaling_test.cpp state_test.cpp step_test.cpp
  LIBRARIES tenslet_objects)
