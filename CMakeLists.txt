cmake_minimum_required(VERSION 3.24)
project(structjit VERSION 0.1.1 LANGUAGES C CXX
        DESCRIPTION "Structured operators, compiled and tuned where they run")

# The SONAME's number. It goes up only with a release that programs built before it cannot run with.
set(structjit_soversion 1)

set(STRUCTJIT_CUDA AUTO CACHE STRING "The CUDA back end: ON, OFF, or AUTO to build it if possible")
set(STRUCTJIT_CPU AUTO CACHE STRING "The CPU back end: ON, OFF, or AUTO to build it if possible")
option(STRUCTJIT_DEVELOPER "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(STRUCTJIT_PYTHON "Build the Python package" OFF)
option(STRUCTJIT_PRECOMPILE "Precompile common headers, which defeats ccache and clang-tidy" OFF)
option(STRUCTJIT_FUZZ "Link the fuzzers with libFuzzer, as the fuzz preset does" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion)
# GCC 12 warns falsely about std::string's operator+ (GCC bug 105651).
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)

# The library looks for its CPU modules beside itself, and so do programs that link its objects.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

include(cmake/abi.cmake)
include(cmake/sanitize.cmake)
include(cmake/dependencies.cmake)
include(cmake/library.cmake)
include(cmake/cuda_backend.cmake)
include(cmake/cpu_backend.cmake)
include(cmake/tool.cmake)
include(cmake/preseed.cmake)
include(cmake/install.cmake)
if(STRUCTJIT_PYTHON)
  include(cmake/python.cmake)
endif()
include(cmake/licenses.cmake)

if(STRUCTJIT_DEVELOPER)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(benchmarks)
  add_subdirectory(tests)
endif()
