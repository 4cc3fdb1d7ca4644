tenslet_test(tenslet_ops_tests
  SOURCES
    composite_test.cpp
    convolution_test.cpp
    decoding_test.cpp
    dtype_test.cpp
    error_test.cpp
    fp8_test.cpp
    indexed_write_test.cpp
    indexing_test.cpp
    layout_test.cpp
    math_test.cpp
    module_test.cpp
    module_tree_test.cpp
    quantized_weight_test.cpp
    random_test.cpp
    replacement_test.cpp
    resident_test.cpp
    sampling_test.cpp
    sorting_test.cpp
    transformer_test.cpp
  LIBRARIES tenslet_objects)

# Strides, transfers and launches need no values, so the driver's double checks them without a GPU.
if(TARGET fake_cuda)
  add_dependencies(tenslet_ops_tests fake_cuda)
  add_test(NAME tenslet_ops_tests_on_fake_cuda COMMAND tenslet_ops_tests --gtest_brief=1
    --gtest_filter=Layouts.*/cuda:EncoderCosts.*/cuda:Errors.OperandsOnTwoDevices/cuda)
  set_tests_properties(tenslet_ops_tests_on_fake_cuda PROPERTIES
    ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fake_cuda>)
endif()
