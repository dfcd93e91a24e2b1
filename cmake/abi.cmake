# Finds how this build's flags lay out the standard library's types: see <structjit/export.hpp>.
foreach(abi 1 0 2 3 4)
  file(CONFIGURE OUTPUT abi.cpp CONTENT "#include <structjit/export.hpp>\nint main() {}\n")
  get_directory_property(definitions COMPILE_DEFINITIONS)
  list(TRANSFORM definitions PREPEND -D)
  try_compile(matches "${PROJECT_BINARY_DIR}/abi" "${PROJECT_BINARY_DIR}/abi.cpp"
              COMPILE_DEFINITIONS ${definitions} -DSTRUCTJIT_LIBRARY_ABI=${abi}
              CMAKE_FLAGS "-DINCLUDE_DIRECTORIES=${PROJECT_SOURCE_DIR}/include")
  if(matches)
    set(structjit_abi ${abi})
    break()
  endif()
endforeach()
unset(matches CACHE)
if(DEFINED structjit_abi AND NOT structjit_abi EQUAL 1)
  add_compile_definitions(STRUCTJIT_LIBRARY_ABI=${structjit_abi})
  set(structjit_abi_definition STRUCTJIT_LIBRARY_ABI=${structjit_abi})
endif()
