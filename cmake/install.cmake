# The installed package, which can be moved, and the .deb and tarball that CPack makes of it.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(libraries tenslet)
set(header_folders include/)
if(TENSLET_MODELS)
  list(APPEND libraries tenslet_models tenslet_hub)
  list(APPEND header_folders models/include/ hub/include/)
endif()
if(TENSLET_MEDIA)
  list(APPEND libraries tenslet_media)
  list(APPEND header_folders media/include/)
endif()
if(TARGET tenslet_codecs)
  install(TARGETS tenslet_codecs LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()

install(TARGETS ${libraries} EXPORT tenslet INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${header_folders} TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/tenslet RENAME copyright)

if(TENSLET_WGPU_LIBRARY)
  file(REAL_PATH ${TENSLET_WGPU_LIBRARY} wgpu)
  install(FILES ${wgpu} TYPE LIB RENAME libwgpu_native.so)
endif()

if(TENSLET_MODELS AND TENSLET_COMMAND)
  file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  # The second is for the build folder.
  tenslet_set_runpath(tenslet_cli $ORIGIN/${to_libraries} $ORIGIN/../lib)
  install(TARGETS tenslet_cli)
endif()

# The libraries are shared and show nothing of their dependencies, so there are none to find.
set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tenslet)
install(EXPORT tenslet NAMESPACE tenslet:: DESTINATION ${config_folder} FILE tensletConfig.cmake)
write_basic_package_version_file(tensletConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tensletConfigVersion.cmake DESTINATION ${config_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB TGZ)
  set(CPACK_PACKAGE_CONTACT "The Tenslet project")
  set(CPACK_PACKAGE_VENDOR "The Tenslet project")
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Trains and runs neural networks on any GPU")
  set(CPACK_PACKAGE_DESCRIPTION
    "The C++ libraries for CUDA, WebGPU and the CPU, their headers, and the tenslet command.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ca-certificates, libvulkan1")
  include(CPack)
endif()
