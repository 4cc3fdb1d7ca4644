find_package(fmt REQUIRED)

add_library(tenslet_onnx SHARED
  array.cpp
  control_flow.cpp
  folder.cpp
  graph.cpp
  interpreter.cpp
  model.cpp
  operators/attention.cpp
  operators/elementwise.cpp
  operators/indexing.cpp
  operators/layers.cpp
  operators/operator.cpp
  operators/quantized.cpp
  operators/reductions.cpp
  operators/resampling.cpp
  operators/shaping.cpp
  operators/windows.cpp
  patterns.cpp
  proto.cpp
  simplify.cpp)
add_library(tenslet::onnx ALIAS tenslet_onnx)
tenslet_configure(tenslet_onnx)
tenslet_export_only_api(tenslet_onnx)
set_target_properties(tenslet_onnx PROPERTIES EXPORT_NAME onnx)
# It computes nothing itself, and a replay runs little of it, so more would only lengthen the build.
target_compile_options(tenslet_onnx PRIVATE $<$<CONFIG:Release>:-O1>)
target_include_directories(tenslet_onnx
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE . ../models)
target_include_directories(tenslet_onnx SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(tenslet_onnx PUBLIC tenslet PRIVATE fmt::fmt)
