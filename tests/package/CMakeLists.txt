# A user's project. It takes structjit from a git URL if it is given one, and else from an install.
cmake_minimum_required(VERSION 3.24)
project(app CXX)

if(STRUCTJIT_URL)
  include(FetchContent)
  FetchContent_Declare(structjit GIT_REPOSITORY "${STRUCTJIT_URL}" GIT_TAG HEAD)
  FetchContent_MakeAvailable(structjit)
else()
  find_package(structjit 0.1 REQUIRED)
endif()

add_executable(app moving_average.cpp)
target_link_libraries(app PRIVATE structjit::structjit)

structjit_install_bundle(WORKLOAD workload.json RECORDS records.json
                         TARGETS ${BUNDLE_TARGETS} DESTINATION "share/my bundle")
