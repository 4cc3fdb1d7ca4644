# A project of its own too: copy this folder, and build it against an installed Tenslet.
cmake_minimum_required(VERSION 3.22)
project(tenslet_examples LANGUAGES CXX)

if(NOT TARGET tenslet::tenslet)
  find_package(tenslet 0.1 REQUIRED)
endif()

add_executable(first_tensor first_tensor.cpp)
target_link_libraries(first_tensor PRIVATE tenslet::tenslet)

add_executable(encoder_block encoder_block.cpp)
target_link_libraries(encoder_block PRIVATE tenslet::tenslet)

# tenslet::hub is tenslet::models, with downloads by hub id.
if(TARGET tenslet::hub)
  add_executable(embeddings embeddings.cpp)
  target_link_libraries(embeddings PRIVATE tenslet::hub)
endif()

add_executable(training_loop training_loop.cpp)
target_link_libraries(training_loop PRIVATE tenslet::tenslet)

# Its data is compressed.
find_package(ZLIB QUIET)
if(ZLIB_FOUND)
  add_executable(fashion_mnist fashion_mnist.cpp)
  target_link_libraries(fashion_mnist PRIVATE tenslet::tenslet ZLIB::ZLIB)
endif()
