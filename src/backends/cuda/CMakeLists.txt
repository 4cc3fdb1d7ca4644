add_subdirectory(plan)

# The planners above need nothing of CUDA's. What follows needs two headers, and links nothing.
set(TENSLET_CUDA_ROOT "" CACHE PATH "A CUDA toolkit, or NVIDIA's wheels: the folder above include/")

# pip has put NVIDIA's wheels into the environment that it builds in.
if(SKBUILD)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import nvidia.cu13; print(*nvidia.cu13.__path__, sep=';')"
    OUTPUT_VARIABLE wheel_roots OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()

if(TENSLET_CUDA)
  foreach(root ${TENSLET_CUDA_ROOT} ${wheel_roots} $ENV{CUDA_HOME} $ENV{CUDA_PATH}
      /usr/local/cuda /opt/cuda /usr)
    if(EXISTS ${root}/include/cuda.h AND EXISTS ${root}/include/nvrtc.h)
      file(STRINGS ${root}/include/cuda.h definition REGEX "^#define CUDA_VERSION ")
      string(REGEX MATCH "[0-9]+" version "${definition}")
      if(version GREATER_EQUAL 12030)
        set(cuda_root ${root})
        break()
      endif()
    endif()
  endforeach()
endif()

if(NOT DEFINED cuda_root)
  message(STATUS "CUDA back end: off (it needs TENSLET_CUDA=ON and the headers of CUDA 12.3+)")
  target_sources(tenslet_objects PRIVATE absent.cpp)
  return()
endif()
message(STATUS "CUDA back end: on, with ${cuda_root}")

add_library(tenslet_cuda_headers INTERFACE)
target_include_directories(tenslet_cuda_headers SYSTEM INTERFACE ${cuda_root}/include)

tenslet_embed_kernels(embedded_headers.cpp kernels/*.cuh HEADER backends/cuda/jit/headers.hpp
  TYPE tenslet::cuda::Header FUNCTION tenslet::cuda::embedded_headers)

# A target of its own, so that no other part of the core can include CUDA's headers.
add_library(tenslet_cuda STATIC
  backend.cpp call.cpp configuration.cpp discover.cpp fault_record.cpp kernel.cpp modules.cpp
  communicator.cpp queue.cpp recording.cpp stopwatch.cpp
  bundle/bundle.cpp bundle/cards.cpp bundle/format.cpp bundle/interface.cpp bundle/recorder.cpp
  driver/context.cpp driver/driver.cpp
  jit/compiler.cpp jit/disk_cache.cpp jit/headers.cpp jit/nvrtc.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/embedded_headers.cpp)
tenslet_configure(tenslet_cuda)
target_include_directories(tenslet_cuda PRIVATE
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tenslet_cuda PRIVATE tenslet_cuda_headers fmt::fmt ${CMAKE_DL_LIBS})
# That environment is a temporary folder, whose name anyone could take later. No code loads from it.
if(cuda_root IN_LIST wheel_roots)
  set(cuda_root "")
endif()
set_source_files_properties(bundle/format.cpp PROPERTIES
  COMPILE_DEFINITIONS TENSLET_VERSION="${PROJECT_VERSION}")
set_source_files_properties(configuration.cpp PROPERTIES
  COMPILE_DEFINITIONS TENSLET_CUDA_ROOT="${cuda_root}")
target_link_libraries(tenslet_objects PUBLIC tenslet_cuda)
