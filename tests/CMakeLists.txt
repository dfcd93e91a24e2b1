find_package(doctest CONFIG REQUIRED)
include("${doctest_DIR}/doctest.cmake")
add_compile_options(-O1 -Wno-conversion)

# These play users' programs, and see only the library's public side.
foreach(program actor crowd model)
  add_executable(structjit_${program} support/${program}.cpp)
  target_link_libraries(structjit_${program} PRIVATE structjit Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
if(STRUCTJIT_SANITIZE)
  target_compile_options(structjit_crowd PRIVATE -fsanitize=${STRUCTJIT_SANITIZE})
  set_property(SOURCE engine/processes_test.cpp PROPERTY COMPILE_DEFINITIONS STRUCTJIT_SANITIZED)
endif()
add_executable(structjit_planted_worker support/planted_worker.cpp)
target_link_libraries(structjit_planted_worker PRIVATE structjit_objects)
add_library(structjit_allocation_counter MODULE support/allocation_counter.cpp)
target_link_libraries(structjit_allocation_counter PRIVATE structjit Threads::Threads ${CMAKE_DL_LIBS})

if(structjit_has_cpu AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_test(NAME "threads: a crowd on a cold engine"
           COMMAND structjit_crowd "${CMAKE_CURRENT_BINARY_DIR}/crowd")
endif()

file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp */*scenario.cpp)
if(NOT structjit_has_cuda)
  list(FILTER sources EXCLUDE REGEX "/cuda/[^/]*$")
endif()
add_executable(structjit_tests ${sources} support/deployment.cpp support/process.cpp
               support/test_tensor.cpp support/testing.cpp support/vector_file.cpp)
target_link_libraries(structjit_tests PRIVATE structjit_objects structjit_sweep doctest::doctest)
target_compile_definitions(structjit_tests PRIVATE STRUCTJIT_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                           DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
set_source_files_properties(manual/headers_test.cpp PROPERTIES COMPILE_DEFINITIONS
  "STRUCTJIT_CXX=\"${CMAKE_CXX_COMPILER}\";STRUCTJIT_NVCC=\"$<$<BOOL:${STRUCTJIT_NVCC}>:${STRUCTJIT_NVCC}>\"")
add_dependencies(structjit_tests structjit_actor structjit_envelope structjit_fit_butterfly
                 structjit_model structjit_moving_average structjit_planted_worker structjit_tool)
add_dependencies(structjit_tests structjit_documents structjit_power_iteration structjit_serve_pages
                 structjit_smooth structjit_stream_mamba2)
doctest_discover_tests(structjit_tests PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED:" TIMEOUT 900)

if(structjit_has_cuda)
  add_library(structjit_mock_driver MODULE cuda/mock_driver.cpp)
  target_link_libraries(structjit_mock_driver PRIVATE structjit_cuda_headers)
  set_target_properties(structjit_mock_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
                        LIBRARY_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/mock"
                        CXX_VISIBILITY_PRESET default)
  add_dependencies(structjit_tests structjit_mock_driver)
endif()
if(structjit_has_cuda AND EXISTS "${STRUCTJIT_CUDA_INCLUDE_DIR}/nvtx3")
  add_library(structjit_nvtx_printer MODULE support/nvtx_printer.cpp)
  target_link_libraries(structjit_nvtx_printer PRIVATE structjit_cuda_headers)
endif()

add_subdirectory(fuzz)

foreach(way install fetch)
  add_test(NAME "package: a project outside the checkout builds by ${way}"
           COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/package/check" ${way} "${PROJECT_SOURCE_DIR}"
                   "${PROJECT_BINARY_DIR}")
  set_tests_properties("package: a project outside the checkout builds by ${way}" PROPERTIES
                       LABELS package SKIP_REGULAR_EXPRESSION "SKIPPED:" TIMEOUT 1800)
endforeach()
