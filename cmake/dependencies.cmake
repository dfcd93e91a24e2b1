# Header-only and compiled in, so users of the library need none of them.
function(structjit_find_header target header package)
  string(TOUPPER "STRUCTJIT_${target}_INCLUDE_DIR" variable)
  find_path(${variable} ${header})
  if(NOT ${variable})
    message(FATAL_ERROR "structjit needs ${header}: install ${package}, or run scripts/setup")
  endif()
  add_library(structjit_${target} INTERFACE)
  target_include_directories(structjit_${target} SYSTEM INTERFACE "${${variable}}")
endfunction()

structjit_find_header(spdlog spdlog/logger.h libspdlog-dev)
structjit_find_header(json nlohmann/json.hpp nlohmann-json3-dev)
structjit_find_header(xxhash xxhash.h libxxhash-dev)
structjit_find_header(cli11 CLI/CLI.hpp libcli11-dev)
target_compile_definitions(structjit_spdlog INTERFACE FMT_HEADER_ONLY)

find_package(Threads REQUIRED)
