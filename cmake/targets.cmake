# The language level, visibility and warnings of every target in the project.
function(tenslet_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES
    CXX_EXTENSIONS OFF
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON
    POSITION_INDEPENDENT_CODE ON)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wno-missing-field-initializers
    $<$<BOOL:${TENSLET_WERROR}>:-Werror>)
endfunction()

# For every target that is installed. Takes the folders of its libraries, from $ORIGIN. They are
# linked in from the start: to rewrite a RUNPATH while installing, CMake would pad the built file's
# with empty entries, and each of those stands for the current folder.
function(tenslet_set_runpath target)
  set_target_properties(${target} PROPERTIES
    INSTALL_RPATH "${ARGN}" BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()

# For the shared libraries. Hidden visibility alone would still export the standard library's
# templates, which could then be bound to another library's build of them.
function(tenslet_export_only_api target)
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
  # Calls to its own exported functions, of which an operation makes a hundred, then go directly.
  target_link_options(${target} PRIVATE LINKER:--version-script=${script},-Bsymbolic-functions)
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${script})
  tenslet_set_runpath(${target} $ORIGIN)
endfunction()

# Generates `output`, which holds the text of each file that matches `pattern`. The other arguments
# are those of embed_kernels.cmake.
function(tenslet_embed_kernels output pattern)
  cmake_parse_arguments(PARSE_ARGV 2 embed "" "HEADER;TYPE;FUNCTION" "")
  set(script ${PROJECT_SOURCE_DIR}/cmake/embed_kernels.cmake)
  file(GLOB files CONFIGURE_DEPENDS ${pattern})
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${output} "-DFILES=${files}" -DHEADER=${embed_HEADER}
      -DTYPE=${embed_TYPE} -DFUNCTION=${embed_FUNCTION} -P ${script}
    DEPENDS ${files} ${script}
    COMMENT "Embedding ${pattern}"
    VERBATIM)
endfunction()
