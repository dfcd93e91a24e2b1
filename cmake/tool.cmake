include(GNUInstallDirs)

# Only the tool and the tests need these, so they stay out of the library.
file(GLOB sweep_sources CONFIGURE_DEPENDS autotune/report/*.cpp autotune/sweep/*.cpp)
add_library(structjit_sweep OBJECT ${sweep_sources})
target_link_libraries(structjit_sweep PRIVATE structjit_objects structjit_spdlog)

file(GLOB tool_sources CONFIGURE_DEPENDS autotune/cli/*.cpp)
add_executable(structjit_tool ${tool_sources})
add_executable(structjit::tool ALIAS structjit_tool)
set_target_properties(structjit_tool PROPERTIES OUTPUT_NAME structjit EXPORT_NAME tool)
target_link_libraries(structjit_tool PRIVATE structjit_objects structjit_sweep structjit_cli11)
# Nothing in it is hot, and this halves the time that CLI11 takes to compile.
target_compile_options(structjit_tool PRIVATE -O1)
if(TARGET structjit_cpu)
  add_dependencies(structjit_tool structjit_cpu structjit_llvm)
endif()

# Once installed, the tool must find the CPU modules, and the library the tool.
file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
file(RELATIVE_PATH lib_to_bin "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_BINDIR}")
set_source_files_properties(autotune/remote_bench.cpp PROPERTIES
                            COMPILE_DEFINITIONS STRUCTJIT_LIB_TO_BIN="${lib_to_bin}")
target_compile_definitions(structjit_tool PRIVATE STRUCTJIT_BIN_TO_LIB="${bin_to_lib}")
