# Builds the package into python/tenslet under the build folder, for Python_EXECUTABLE. It can be
# imported from there, and uses the libraries in lib/.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(fmt REQUIRED)

if(NOT nanobind_DIR)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_package(nanobind 3.1 CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "nanobind is missing: ${Python_EXECUTABLE} -m pip install nanobind")
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/tenslet)
add_custom_target(tenslet_python ALL)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  tenslet/*.py tenslet/*.typed)
foreach(source IN LISTS sources)
  configure_file(${source} ${source} COPYONLY)
endforeach()
# The libraries and the command lie where the wheel has them.
file(CREATE_LINK ../../lib ${package}/lib SYMBOLIC)
file(CREATE_LINK ../../bin ${package}/bin SYMBOLIC)

# The stable ABI applies where pip builds for Python 3.12 or later.
function(tenslet_extension name)
  nanobind_add_module(${name} STABLE_ABI NB_SUPPRESS_WARNINGS ${ARGN})
  tenslet_configure(${name})
  target_link_libraries(${name} PRIVATE tenslet fmt::fmt)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  tenslet_set_runpath(${name} $ORIGIN/lib)
  add_dependencies(tenslet_python ${name})
  install(TARGETS ${name} LIBRARY DESTINATION tenslet COMPONENT python EXCLUDE_FROM_ALL)
endfunction()

tenslet_extension(_core
  bindings/activations.cpp
  bindings/arguments.cpp
  bindings/autograd.cpp
  bindings/compile.cpp
  bindings/convolution.cpp
  bindings/convolution_layers.cpp
  bindings/core.cpp
  bindings/creation.cpp
  bindings/decoding.cpp
  bindings/deepcopy.cpp
  bindings/distributed.cpp
  bindings/errors.cpp
  bindings/exchange.cpp
  bindings/indexing.cpp
  bindings/kernels.cpp
  bindings/layers.cpp
  bindings/losses.cpp
  bindings/math.cpp
  bindings/members.cpp
  bindings/module.cpp
  bindings/numerics.cpp
  bindings/normalization.cpp
  bindings/operations.cpp
  bindings/optim.cpp
  bindings/quantize.cpp
  bindings/recurrent.cpp
  bindings/resampling.cpp
  bindings/runtime.cpp
  bindings/shorthands.cpp
  bindings/shaping.cpp
  bindings/spectral.cpp
  bindings/sorting.cpp
  bindings/subscripts.cpp
  bindings/tensor.cpp
  bindings/traversal.cpp)
set_source_files_properties(bindings/core.cpp PROPERTIES
  COMPILE_DEFINITIONS TENSLET_VERSION="${PROJECT_VERSION}")

# The stubs are read off the built extensions, so they cannot drift from them.
nanobind_add_stub(_core_stubs MODULE tenslet._core RECURSIVE INCLUDE_PRIVATE
  OUTPUT ${package}/_core/__init__.pyi
  PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR}
  PATTERN_FILE ${CMAKE_CURRENT_SOURCE_DIR}/stubs.txt
  DEPENDS _core)
add_dependencies(tenslet_python _core_stubs)

if(TARGET tenslet_hub)
  tenslet_extension(_models
    bindings/arguments.cpp bindings/bert.cpp bindings/generate.cpp bindings/gpt2.cpp
    bindings/grammar.cpp bindings/llama.cpp bindings/pictures.cpp bindings/quantization.cpp
    bindings/text_tasks.cpp
    bindings/models.cpp bindings/networks.cpp bindings/resnet.cpp bindings/tokenizer.cpp
    bindings/training.cpp bindings/transcribe.cpp bindings/whisper.cpp)
  # It loads the media library only when it reads media, so it takes the headers alone.
  target_include_directories(_models PRIVATE ../media ../media/include)
  target_link_libraries(_models PRIVATE tenslet_hub ${CMAKE_DL_LIBS})
  nanobind_add_stub(_models_stubs MODULE tenslet._models
    OUTPUT ${package}/_models.pyi
    PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR}
    PATTERN_FILE ${CMAKE_CURRENT_SOURCE_DIR}/stubs.txt
    DEPENDS _core _models)
  add_dependencies(tenslet_python _models_stubs)
endif()

if(TARGET tenslet_onnx)
  tenslet_extension(_onnx bindings/arguments.cpp bindings/onnx.cpp)
  target_link_libraries(_onnx PRIVATE tenslet_onnx)
  nanobind_add_stub(_onnx_stubs MODULE tenslet._onnx
    OUTPUT ${package}/_onnx.pyi
    PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR}
    PATTERN_FILE ${CMAKE_CURRENT_SOURCE_DIR}/stubs.txt
    DEPENDS _core _onnx)
  add_dependencies(tenslet_python _onnx_stubs)
endif()

if(TARGET tenslet_media)
  tenslet_extension(_media bindings/media.cpp)
  target_link_libraries(_media PRIVATE tenslet_media)
endif()

# The wheel is this component, and the Python sources.
foreach(library tenslet tenslet_models tenslet_hub tenslet_media tenslet_codecs tenslet_onnx
    tenslet_server)
  if(TARGET ${library})
    install(TARGETS ${library} LIBRARY DESTINATION tenslet/lib COMPONENT python EXCLUDE_FROM_ALL)
  endif()
endforeach()
if(TARGET tenslet_cli)
  tenslet_set_runpath(tenslet_cli $ORIGIN/../lib)
  install(TARGETS tenslet_cli RUNTIME DESTINATION tenslet/bin COMPONENT python EXCLUDE_FROM_ALL)
endif()
if(TENSLET_WGPU_LIBRARY)
  file(REAL_PATH ${TENSLET_WGPU_LIBRARY} wgpu)
  install(FILES ${wgpu} DESTINATION tenslet/lib RENAME libwgpu_native.so
    COMPONENT python EXCLUDE_FROM_ALL)
endif()
install(DIRECTORY ${package} DESTINATION . COMPONENT python EXCLUDE_FROM_ALL
  FILES_MATCHING PATTERN *.pyi PATTERN __pycache__ EXCLUDE REGEX "/tenslet/(bin|lib)$" EXCLUDE)
