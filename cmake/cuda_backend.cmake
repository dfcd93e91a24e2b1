# Only headers are needed: the driver and NVRTC are opened at run time.
set(structjit_has_cuda "")
if(STRUCTJIT_CUDA)
  # scripts/setup puts NVIDIA's pip packages in build/nvidia where there is no toolkit.
  set(roots ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda
            "${PROJECT_SOURCE_DIR}/build/nvidia/nvidia/cu13")
  if(SKBUILD)
    # pip puts them in its build environment, which is on the prefix path.
    list(TRANSFORM CMAKE_PREFIX_PATH APPEND /nvidia/cu13 OUTPUT_VARIABLE from_pip)
    list(APPEND roots ${from_pip})
  endif()
  find_path(STRUCTJIT_CUDA_INCLUDE_DIR cudaTypedefs.h HINTS ${roots} PATH_SUFFIXES include)
  find_path(STRUCTJIT_NVRTC_INCLUDE_DIR nvrtc.h HINTS ${roots} PATH_SUFFIXES include)
  if(STRUCTJIT_CUDA_INCLUDE_DIR AND STRUCTJIT_NVRTC_INCLUDE_DIR)
    file(STRINGS "${STRUCTJIT_CUDA_INCLUDE_DIR}/cuda.h" recent REGEX "define CUDA_VERSION 1[2-9]...")
    if(recent)
      set(structjit_has_cuda "the headers in ${STRUCTJIT_CUDA_INCLUDE_DIR}")
    endif()
  endif()
endif()
structjit_report_backend(CUDA "${STRUCTJIT_CUDA}" "${structjit_has_cuda}"
                         "install CUDA 12 or later, or run scripts/setup")

if(NOT structjit_has_cuda)
  target_sources(structjit_objects PRIVATE runtime/cuda/absent.cpp)
  return()
endif()

add_library(structjit_cuda_headers INTERFACE)
target_include_directories(structjit_cuda_headers SYSTEM INTERFACE
                           "${STRUCTJIT_CUDA_INCLUDE_DIR}" "${STRUCTJIT_NVRTC_INCLUDE_DIR}")
target_link_libraries(structjit_objects PUBLIC structjit_cuda_headers)
target_sources(structjit_objects PRIVATE runtime/cuda/backend.cpp runtime/cuda/driver.cpp
               runtime/cuda/nvrtc.cpp runtime/cuda/nvrtc_search.cpp)

# The NVRTC beside those headers is the last place that the library looks.
find_path(STRUCTJIT_NVRTC_FOLDER NAMES libnvrtc.so.13 libnvrtc.so.12
          PATHS "${STRUCTJIT_NVRTC_INCLUDE_DIR}/.." PATH_SUFFIXES lib64 lib NO_DEFAULT_PATH)
set_source_files_properties(runtime/cuda/nvrtc_search.cpp PROPERTIES COMPILE_DEFINITIONS
  "STRUCTJIT_NVRTC_FOLDER=\"$<$<BOOL:${STRUCTJIT_NVRTC_FOLDER}>:${STRUCTJIT_NVRTC_FOLDER}>\"")
