# What find_package(structjit) reads. The library has no public dependency to look for.
include("${CMAKE_CURRENT_LIST_DIR}/structjitTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/preseed.cmake")
