# Clang and LLVM are linked statically into a module that exports one symbol. As shared libraries
# they take ten times as long to open, and clash with any other LLVM in the process.
set(structjit_has_cpu "")
if(STRUCTJIT_CPU)
  find_path(STRUCTJIT_LLVM_ROOT lib/libclangCodeGen.a HINTS ${LLVM_ROOT} /usr/lib/llvm-19
            NO_DEFAULT_PATH)
  find_package(TBB CONFIG QUIET)
  find_library(STRUCTJIT_ZSTD zstd)
  if(EXISTS "${STRUCTJIT_LLVM_ROOT}/lib/libLLVMOrcJIT.a" AND TBB_FOUND AND STRUCTJIT_ZSTD)
    set(structjit_has_cpu "the LLVM in ${STRUCTJIT_LLVM_ROOT}")
  endif()
endif()
structjit_report_backend(CPU "${STRUCTJIT_CPU}" "${structjit_has_cpu}"
  "install llvm-19-dev, libclang-19-dev, libpolly-19-dev, libtbb-dev and libzstd-dev")
if(NOT structjit_has_cpu)
  return()
endif()

file(GLOB module_sources CONFIGURE_DEPENDS runtime/cpu/module/*.cpp)
file(GLOB archives "${STRUCTJIT_LLVM_ROOT}/lib/libclang[A-Z]*.a"
     "${STRUCTJIT_LLVM_ROOT}/lib/libLLVM*.a" "${STRUCTJIT_LLVM_ROOT}/lib/libPolly*.a")

add_library(structjit_cpu SHARED ${module_sources})
# Only the library of the same release opens it.
set_target_properties(structjit_cpu PROPERTIES SOVERSION ${PROJECT_VERSION})
add_dependencies(structjit structjit_cpu)
target_include_directories(structjit_cpu PRIVATE include .)
target_include_directories(structjit_cpu SYSTEM PRIVATE "${STRUCTJIT_LLVM_ROOT}/include")
target_compile_definitions(structjit_cpu PRIVATE STRUCTJIT_VERSION="${PROJECT_VERSION}")
target_link_libraries(structjit_cpu PRIVATE "$<LINK_GROUP:RESCAN,${archives}>" TBB::tbb ZLIB::ZLIB
                      "${STRUCTJIT_ZSTD}" Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(structjit_cpu PRIVATE -s "LINKER:--gc-sections,-z,defs,-z,nodelete"
                    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/runtime/cpu/module/exports.map")
