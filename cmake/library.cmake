file(GLOB_RECURSE templates CONFIGURE_DEPENDS kernel_templates/*.hpp)
set(embedded "${PROJECT_BINARY_DIR}/embedded_templates.cpp")
add_custom_command(
  OUTPUT "${embedded}"
  COMMAND "${CMAKE_COMMAND}" "-DFOLDER=${PROJECT_SOURCE_DIR}/kernel_templates"
          "-DOUTPUT=${embedded}" -P "${CMAKE_CURRENT_LIST_DIR}/embed_templates.cmake"
  DEPENDS ${templates} "${CMAKE_CURRENT_LIST_DIR}/embed_templates.cmake"
  COMMENT "Embedding the kernel templates"
  VERBATIM)

file(GLOB sources CONFIGURE_DEPENDS autotune/*.cpp c_api/*.cpp cache/*.cpp core/*.cpp runtime/*.cpp
     runtime/cpu/*.cpp runtime/engine/*.cpp runtime/formats/*.cpp)
file(GLOB_RECURSE operations CONFIGURE_DEPENDS runtime/ops/*.cpp)

# The tests and benchmarks link these objects directly, to reach what the library hides.
add_library(structjit_objects OBJECT ${sources} ${operations} runtime/cuda/targets.cpp "${embedded}")
target_include_directories(structjit_objects PUBLIC include . kernel_templates)
set_source_files_properties(core/log.cpp PROPERTIES
                            COMPILE_DEFINITIONS STRUCTJIT_VERSION="${PROJECT_VERSION}")
target_compile_options(structjit_objects PRIVATE -fno-semantic-interposition)
target_link_libraries(structjit_objects
                      PUBLIC structjit_json Threads::Threads ${CMAKE_DL_LIBS}
                      PRIVATE structjit_spdlog structjit_xxhash structjit_eigen structjit_zlib)

if(STRUCTJIT_PRECOMPILE)
  target_precompile_headers(structjit_objects PRIVATE <complex> <filesystem> <map> <mutex> <random>
                            <set> runtime/engine/operation.hpp core/text.hpp)
endif()

add_library(structjit SHARED)
add_library(structjit::structjit ALIAS structjit)
target_link_libraries(structjit PRIVATE structjit_objects)
target_compile_features(structjit PUBLIC cxx_std_20)
target_compile_definitions(structjit INTERFACE ${structjit_abi_definition})
target_include_directories(structjit PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
# Loaded kernels and fork handlers point into the library, so it must never be unloaded.
target_link_options(structjit PRIVATE "LINKER:-z,nodelete"
                    "LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map")
set_target_properties(structjit PROPERTIES VERSION ${structjit_soversion}.${PROJECT_VERSION}
                      SOVERSION ${structjit_soversion})

# Says whether a back end is built. `option` is ON, OFF or AUTO.
function(structjit_report_backend name option found remedy)
  if(found)
    message(STATUS "structjit: building the ${name} back end, with ${found}")
  elseif(option STREQUAL "AUTO")
    message(STATUS "structjit: leaving out the ${name} back end; to have it, ${remedy}")
  elseif(option)
    message(FATAL_ERROR "structjit: the ${name} back end was asked for; ${remedy}")
  else()
    message(STATUS "structjit: leaving out the ${name} back end, as asked")
  endif()
endfunction()
