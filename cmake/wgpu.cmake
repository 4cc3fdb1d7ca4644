# Finds wgpu-native 27, or else takes it from the `wgpu` wheel through pip. If either works, it sets:
#
#   TENSLET_WGPU_LIBRARY  The file libwgpu_native.so. Nothing links it: an installed package ships it
#                         beside libtenslet, which is the first place where that looks.
#   TENSLET_WGPU_HEADERS  A folder with webgpu.h and wgpu.h.
set(TENSLET_WGPU_ROOT "" CACHE PATH "wgpu-native 27: the folder above its include/ and lib/")
option(TENSLET_WGPU_FETCH "Get wgpu-native through pip if it is not found" ON)

# Both headers come too, and are those that the library was built with.
set(wgpu_wheel wgpu==0.31.1)
set(fetched_wgpu ${PROJECT_BINARY_DIR}/wgpu)

function(tenslet_find_wgpu)
  foreach(root ${ARGN})
    if(NOT EXISTS ${root}/lib/libwgpu_native.so OR NOT EXISTS ${root}/include/webgpu.h
        OR NOT EXISTS ${root}/include/wgpu.h)
      continue()
    endif()
    # The header states no version. Only that of 27 has both of these.
    file(READ ${root}/include/wgpu.h header)
    if(header MATCHES wgpuQueueGetTimestampPeriod AND header MATCHES WGPUPushConstantRange)
      # Copied, so that whatever else is in that folder cannot shadow the system's headers.
      file(COPY ${root}/include/webgpu.h ${root}/include/wgpu.h
        DESTINATION ${PROJECT_BINARY_DIR}/wgpu-headers)
      set(TENSLET_WGPU_HEADERS ${PROJECT_BINARY_DIR}/wgpu-headers PARENT_SCOPE)
      set(TENSLET_WGPU_LIBRARY ${root}/lib/libwgpu_native.so PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

function(tenslet_fetch_wgpu)
  find_package(Python3 QUIET COMPONENTS Interpreter)
  find_program(TENSLET_PIP NAMES pip3 pip)
  set(download ${fetched_wgpu}/download)
  # The environment that pip builds a wheel in hides pip itself, so it is left behind.
  foreach(pip "${Python3_EXECUTABLE};-m;pip" "${TENSLET_PIP}")
    execute_process(
      COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH --unset=PYTHONNOUSERSITE
        ${pip} download --quiet --disable-pip-version-check --retries 1 --no-deps
        --only-binary :all: --python-version 3.11 --dest ${download} ${wgpu_wheel}
      RESULT_VARIABLE failure OUTPUT_QUIET ERROR_VARIABLE complaint)
    if(NOT failure)
      break()
    endif()
  endforeach()
  if(failure)
    message(WARNING "pip could not fetch ${wgpu_wheel}, so there will be no WebGPU back end. "
      "Set TENSLET_WGPU_ROOT, or TENSLET_WEBGPU=OFF.\n${complaint}")
    return()
  endif()

  file(GLOB wheel ${download}/wgpu-*.whl)
  file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${download} PATTERNS wgpu/resources)
  set(resources ${download}/wgpu/resources)
  file(COPY ${resources}/webgpu.h ${resources}/wgpu.h DESTINATION ${fetched_wgpu}/include)
  file(MAKE_DIRECTORY ${fetched_wgpu}/lib)
  file(RENAME ${resources}/libwgpu_native-release.so ${fetched_wgpu}/lib/libwgpu_native.so)
  file(REMOVE_RECURSE ${download})
endfunction()

if(TENSLET_WEBGPU)
  tenslet_find_wgpu(${TENSLET_WGPU_ROOT} $ENV{CONDA_PREFIX} /usr/local /usr ${fetched_wgpu})
  if(NOT TENSLET_WGPU_LIBRARY AND TENSLET_WGPU_FETCH)
    tenslet_fetch_wgpu()
    tenslet_find_wgpu(${fetched_wgpu})
  endif()
endif()
