find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS python/bindings/*.cpp)
# In nanobind's split mode one build serves every Python, through the stable ABI. What needs more of
# Python than that is in the package nanobind-backend.
# The package's name becomes a macro, in which clang-tidy would read a hyphen as a subtraction.
nanobind_add_module(structjit_native BACKEND_MODULE nanobind_backend BACKEND_PYPI nanobind_backend
                    NB_SUPPRESS_WARNINGS NOMINSIZE ${bindings})
target_include_directories(structjit_native PRIVATE .)
target_link_libraries(structjit_native PRIVATE structjit)

# A developer's build completes the package in the checkout, so that edits to it need no install.
if(SKBUILD)
  set(package "${PROJECT_BINARY_DIR}/python")
else()
  set(package "${PROJECT_SOURCE_DIR}/python/structjit")
  file(CREATE_LINK "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}" "${package}/lib" SYMBOLIC)
endif()
set_target_properties(structjit_native PROPERTIES OUTPUT_NAME _native INSTALL_RPATH "$ORIGIN/lib"
                      LIBRARY_OUTPUT_DIRECTORY "${package}")
nanobind_add_stub(structjit_python MODULE _native OUTPUT "${package}/_native.pyi"
                  PYTHON_PATH "${package}" DEPENDS structjit_native)
add_dependencies(structjit_python structjit_tool)

if(SKBUILD)
  install(TARGETS structjit_native DESTINATION structjit COMPONENT python)
  install(FILES "${package}/_native.pyi" DESTINATION structjit COMPONENT python)
  # A wheel cannot hold links, so the library goes in under the one name that the loader asks for.
  install(PROGRAMS $<TARGET_FILE:structjit> RENAME $<TARGET_SONAME_FILE_NAME:structjit>
          DESTINATION structjit/lib COMPONENT python)
  install(TARGETS structjit_tool DESTINATION structjit/lib COMPONENT python)
  if(TARGET structjit_cpu)
    install(TARGETS structjit_cpu structjit_llvm LIBRARY DESTINATION structjit/lib COMPONENT python
            NAMELINK_SKIP)
  endif()
endif()
