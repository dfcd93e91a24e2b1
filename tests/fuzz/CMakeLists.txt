# Without STRUCTJIT_FUZZ the fuzzers are only compiled, which keeps them linted and up to date.
file(GLOB sources *.cpp)
if(NOT STRUCTJIT_FUZZ)
  add_library(structjit_fuzzer_sources OBJECT ${sources})
  target_link_libraries(structjit_fuzzer_sources PRIVATE structjit_objects)
  return()
endif()

# The readers alone, since the whole library takes minutes to instrument.
set(readers
    autotune/report/html autotune/report/page autotune/report/report autotune/report/tables
    cache/bundle cache/document cache/entry cache/files cache/record
    core/digest core/dtype core/locks core/text
    runtime/cpu/loader runtime/engine/problem runtime/engine/user_code runtime/engine/workload
    runtime/ops/learned/saved_butterfly)
set(formats matrix_market saved_matrix tiles)
list(TRANSFORM formats PREPEND runtime/formats/)
list(APPEND readers ${formats})
list(TRANSFORM readers REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/\\1.cpp")
add_library(structjit_readers STATIC ${readers} entry_point.cpp)
target_include_directories(structjit_readers PUBLIC "${PROJECT_SOURCE_DIR}"
                           "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/kernel_templates")
target_link_libraries(structjit_readers PUBLIC structjit_json
                      PRIVATE structjit_spdlog structjit_xxhash structjit_zlib ${CMAKE_DL_LIBS})

set(STRUCTJIT_FUZZ_SECONDS 10 CACHE STRING "How long each fuzzer runs as a test")
set(fixtures "${PROJECT_SOURCE_DIR}/tests/fixtures")
add_custom_target(structjit_fuzzers)
foreach(reader workload records bundle entry matrix_market saved_matrix saved_butterfly report object)
  set(fuzzer structjit_${reader}_fuzzer)
  add_executable(${fuzzer} ${reader}_fuzzer.cpp)
  target_link_libraries(${fuzzer} PRIVATE structjit_readers -fsanitize=fuzzer)
  add_dependencies(structjit_fuzzers ${fuzzer})
  # New inputs go to the first folder. The fixtures are only read.
  set(corpus "${CMAKE_CURRENT_BINARY_DIR}/corpus/${reader}")
  file(MAKE_DIRECTORY "${corpus}")
  add_test(NAME "fuzz: the ${reader} reader"
           COMMAND ${fuzzer} -max_total_time=${STRUCTJIT_FUZZ_SECONDS} -max_len=4096
                   -print_final_stats=1 "${corpus}" "${fixtures}")
endforeach()
