# Builds Highway's run-time part as the static library `tenslet_highway`, and sets `highway` to the
# folder above its headers. Distributions have only a shared library, often older than the 1.2 that
# has the integer and bfloat16 dot products.
set(TENSLET_HIGHWAY_ROOT "" CACHE PATH "The source of Highway 1.2, which is fetched if this is empty")

set(highway_version 1.2.0)
set(highway_sha256 7e0be78b8318e8bdbf6fa545d2ecb4c90f947df03f7aadc42c1967f019e63343)

# Debian's mirrors have the release's own archive. One that apt uses is asked first, through apt,
# since it is often all that a build machine can reach.
function(tenslet_fetch_highway archive)
  execute_process(
    COMMAND apt-get indextargets --format "$(REPO_URI)" "Origin: Debian" "Label: Debian"
    OUTPUT_VARIABLE mirrors ERROR_QUIET)
  if(mirrors MATCHES "^[^\n]+")
    execute_process(
      COMMAND /usr/lib/apt/apt-helper download-file
        ${CMAKE_MATCH_0}pool/main/h/highway/highway_${highway_version}.orig.tar.gz
        ${archive} SHA256:${highway_sha256}
      RESULT_VARIABLE failure OUTPUT_QUIET ERROR_QUIET)
    if(NOT failure)
      return()
    endif()
  endif()

  set(url https://github.com/google/highway/archive/refs/tags/${highway_version}.tar.gz)
  file(DOWNLOAD ${url} ${archive} STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 30)
  file(SHA256 ${archive} sha256)
  if(NOT sha256 STREQUAL highway_sha256)
    file(REMOVE ${archive})
    list(GET status 1 reason)
    message(FATAL_ERROR "The download of ${url} failed, or is not the expected file (${reason}). "
      "Unpack that archive, and set TENSLET_HIGHWAY_ROOT to its folder.")
  endif()
endfunction()

set(highway ${TENSLET_HIGHWAY_ROOT})
if(NOT highway)
  set(highway ${PROJECT_BINARY_DIR}/highway-${highway_version})
  # The archive goes last, so one that is still there marks a folder that may not be whole.
  if(NOT EXISTS ${highway} OR EXISTS ${highway}.tar.gz)
    tenslet_fetch_highway(${highway}.tar.gz)
    file(ARCHIVE_EXTRACT INPUT ${highway}.tar.gz DESTINATION ${PROJECT_BINARY_DIR})
    file(REMOVE ${highway}.tar.gz)
  endif()
endif()

add_library(tenslet_highway STATIC EXCLUDE_FROM_ALL
  ${highway}/hwy/abort.cc ${highway}/hwy/per_target.cc ${highway}/hwy/targets.cc)
target_include_directories(tenslet_highway SYSTEM PRIVATE ${highway})
set_target_properties(tenslet_highway PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON POSITION_INDEPENDENT_CODE ON)
