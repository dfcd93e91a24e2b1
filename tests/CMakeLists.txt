find_package(doctest CONFIG REQUIRED)
include("${doctest_DIR}/doctest.cmake")

file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp support/*.cpp scan/scenario.cpp)
add_executable(structjit_tests ${sources})
target_link_libraries(structjit_tests PRIVATE structjit_objects doctest::doctest)
target_compile_definitions(structjit_tests PRIVATE STRUCTJIT_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                           DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_compile_options(structjit_tests PRIVATE -O1 -Wno-conversion)
add_dependencies(structjit_tests structjit)
doctest_discover_tests(structjit_tests PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED:" TIMEOUT 900)
