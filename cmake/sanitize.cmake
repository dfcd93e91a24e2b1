# Instruments only some of the sources. The others keep the release build's flags, so ccache has them.
set(STRUCTJIT_SANITIZE "" CACHE STRING "What to pass to -fsanitize, such as address,undefined")
set(STRUCTJIT_SANITIZE_SOURCES "." CACHE STRING "A pattern for the paths of the sources to instrument")
if(NOT STRUCTJIT_SANITIZE)
  return()
endif()

add_link_options(-fsanitize=${STRUCTJIT_SANITIZE})
file(GLOB_RECURSE instrumented CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}"
     autotune/*.cpp c_api/*.cpp cache/*.cpp core/*.cpp runtime/*.cpp)
list(FILTER instrumented INCLUDE REGEX "${STRUCTJIT_SANITIZE_SOURCES}")
# LLVM's inline code must agree with its archives, which have no sanitizer in them.
list(FILTER instrumented EXCLUDE REGEX ^runtime/cpu/modules/)
set_property(SOURCE ${instrumented} APPEND PROPERTY COMPILE_OPTIONS -O1 -g1 -UNDEBUG
             -fsanitize=${STRUCTJIT_SANITIZE} -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
