# Clang and LLVM are linked statically into a module that exports one symbol. As shared libraries
# they take ten times as long to open, and clash with any other LLVM in the process.
set(structjit_has_cpu "")
if(STRUCTJIT_CPU)
  find_path(STRUCTJIT_LLVM_ROOT lib/libclangCodeGen.a HINTS ${LLVM_ROOT} /usr/lib/llvm-19
            NO_DEFAULT_PATH)
  find_package(TBB CONFIG QUIET)
  find_library(STRUCTJIT_ZSTD zstd)
  if(EXISTS "${STRUCTJIT_LLVM_ROOT}/lib/libLLVMCodeGen.a" AND TBB_FOUND AND STRUCTJIT_ZSTD)
    set(structjit_has_cpu "the LLVM in ${STRUCTJIT_LLVM_ROOT}")
  endif()
endif()
structjit_report_backend(CPU "${STRUCTJIT_CPU}" "${structjit_has_cpu}"
  "install llvm-19-dev, libclang-19-dev, libpolly-19-dev, libtbb-dev and libzstd-dev")
if(NOT structjit_has_cpu)
  return()
endif()

function(structjit_add_module name source)
  add_library(${name} SHARED runtime/cpu/modules/${source})
  # Only the library of the same release opens it.
  set_target_properties(${name} PROPERTIES SOVERSION ${PROJECT_VERSION})
  add_dependencies(structjit ${name})
  target_include_directories(${name} PRIVATE include .)
  target_include_directories(${name} SYSTEM PRIVATE "${STRUCTJIT_LLVM_ROOT}/include")
  target_compile_definitions(${name} PRIVATE STRUCTJIT_VERSION="${PROJECT_VERSION}")
  target_link_libraries(${name} PRIVATE ${ARGN} Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(${name} PRIVATE -s "LINKER:--gc-sections,-z,defs,-z,nodelete"
                      "LINKER:--version-script=${PROJECT_SOURCE_DIR}/runtime/cpu/modules/exports.map")
endfunction()

set(llvm_lib "${STRUCTJIT_LLVM_ROOT}/lib")
file(GLOB archives "${llvm_lib}/libclang[A-Z]*.a" "${llvm_lib}/libLLVM*.a" "${llvm_lib}/libPolly*.a")
structjit_add_module(structjit_llvm compiler.cpp "$<LINK_GROUP:RESCAN,${archives}>" ZLIB::ZLIB
                     "${STRUCTJIT_ZSTD}")
# A deployment with the JIT off ships this one alone. Of LLVM it has only the detection of the CPU.
structjit_add_module(structjit_cpu host.cpp "${llvm_lib}/libLLVMTargetParser.a"
                     "${llvm_lib}/libLLVMSupport.a" "${llvm_lib}/libLLVMDemangle.a" TBB::tbb)
