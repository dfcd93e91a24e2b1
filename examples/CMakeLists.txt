add_executable(structjit_moving_average moving_average.cpp)
target_link_libraries(structjit_moving_average PRIVATE structjit::structjit)

find_library(STRUCTJIT_SNDFILE sndfile REQUIRED)
add_executable(structjit_envelope envelope.cpp)
target_link_libraries(structjit_envelope PRIVATE structjit::structjit "${STRUCTJIT_SNDFILE}")
