add_executable(structjit_explore explore.cpp)
target_link_libraries(structjit_explore PRIVATE structjit_objects)

add_executable(structjit_benchmark growth.cpp harness.cpp latency.cpp main.cpp samples.cpp)
target_link_libraries(structjit_benchmark PRIVATE structjit_objects structjit_cli11)
