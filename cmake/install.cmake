include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS structjit structjit_tool EXPORT structjit
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(TARGET structjit_cpu)
  install(TARGETS structjit_cpu structjit_llvm LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(DIRECTORY include/structjit TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/structjit)
install(EXPORT structjit NAMESPACE structjit:: FILE structjitTargets.cmake
        DESTINATION ${package_folder})
# Before 1.0, another minor version may need changes to a program's source.
write_basic_package_version_file(structjitConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/structjitConfig.cmake cmake/preseed.cmake
              "${PROJECT_BINARY_DIR}/structjitConfigVersion.cmake"
        DESTINATION ${package_folder})

# Its paths count from its own folder, so an install can be moved.
set(pkgconfig_folder "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig")
file(RELATIVE_PATH pkgconfig_to_include "${pkgconfig_folder}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(TRANSFORM structjit_abi_definition PREPEND -D OUTPUT_VARIABLE abi_flag)
configure_file(cmake/structjit.pc.in structjit.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/structjit.pc" DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
