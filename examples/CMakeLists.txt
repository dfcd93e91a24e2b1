add_executable(structjit_moving_average moving_average.cpp)
target_link_libraries(structjit_moving_average PRIVATE structjit::structjit)

add_executable(structjit_smooth smooth.c)
target_link_libraries(structjit_smooth PRIVATE structjit::structjit)
target_compile_options(structjit_smooth PRIVATE -pedantic-errors)
set_target_properties(structjit_smooth PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)

find_library(STRUCTJIT_SNDFILE sndfile REQUIRED)
add_executable(structjit_envelope envelope.cpp)
target_link_libraries(structjit_envelope PRIVATE structjit::structjit "${STRUCTJIT_SNDFILE}")

add_executable(structjit_fit_butterfly fit_butterfly.cpp)
target_link_libraries(structjit_fit_butterfly PRIVATE structjit::structjit)

add_executable(structjit_documents documents.cpp)
target_link_libraries(structjit_documents PRIVATE structjit::structjit)

add_executable(structjit_power_iteration power_iteration.cpp)
target_link_libraries(structjit_power_iteration PRIVATE structjit::structjit)

add_executable(structjit_serve_pages serve_pages.cpp)
target_link_libraries(structjit_serve_pages PRIVATE structjit::structjit ${CMAKE_DL_LIBS})

add_executable(structjit_stream_mamba2 stream_mamba2.cpp)
target_link_libraries(structjit_stream_mamba2 PRIVATE structjit::structjit)

# A command of its own, since the CUDA language would take on the project's warning flags.
find_program(STRUCTJIT_NVCC nvcc HINTS ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} /usr/local/cuda
             PATH_SUFFIXES bin)
if(STRUCTJIT_NVCC AND structjit_has_cuda AND NOT STRUCTJIT_SANITIZE)
  set(program "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/structjit_cuda_stream")
  add_custom_command(
    OUTPUT "${program}"
    COMMAND "${STRUCTJIT_NVCC}" -std=c++20 "-I${PROJECT_SOURCE_DIR}/include"
            "${CMAKE_CURRENT_SOURCE_DIR}/cuda_stream.cu" -o "${program}"
            "-L$<TARGET_FILE_DIR:structjit>" -lstructjit -Xlinker "-rpath,$ORIGIN"
    DEPENDS cuda_stream.cu structjit
    VERBATIM)
  add_custom_target(structjit_cuda_example ALL DEPENDS "${program}")
endif()
