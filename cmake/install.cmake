include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS structjit structjit_tool EXPORT structjit
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(TARGET structjit_cpu)
  install(TARGETS structjit_cpu LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(DIRECTORY include/structjit TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/structjit)
install(EXPORT structjit NAMESPACE structjit:: FILE structjitTargets.cmake
        DESTINATION ${package_folder})
# As the library's SONAME says.
write_basic_package_version_file(structjitConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/structjitConfig.cmake cmake/preseed.cmake
              "${PROJECT_BINARY_DIR}/structjitConfigVersion.cmake"
        DESTINATION ${package_folder})
