add_executable(structjit_moving_average moving_average.cpp)
target_link_libraries(structjit_moving_average PRIVATE structjit::structjit)

find_library(STRUCTJIT_SNDFILE sndfile REQUIRED)
add_executable(structjit_envelope envelope.cpp)
target_link_libraries(structjit_envelope PRIVATE structjit::structjit "${STRUCTJIT_SNDFILE}")

add_executable(structjit_fit_butterfly fit_butterfly.cpp)
target_link_libraries(structjit_fit_butterfly PRIVATE structjit::structjit)

add_executable(structjit_power_iteration power_iteration.cpp)
target_link_libraries(structjit_power_iteration PRIVATE structjit::structjit)
