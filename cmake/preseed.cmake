# Builds a bundle whenever the calling project is installed:
#
#   structjit_install_bundle(WORKLOAD file TARGETS name... [RECORDS file...] DESTINATION folder)
#
# Relative files are in the current source folder, and a relative destination is under the prefix.
function(structjit_install_bundle)
  cmake_parse_arguments(PARSE_ARGV 0 given "" "WORKLOAD;DESTINATION" "TARGETS;RECORDS")
  if(NOT given_WORKLOAD OR NOT given_TARGETS OR NOT given_DESTINATION OR given_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "structjit_install_bundle takes WORKLOAD, TARGETS and DESTINATION, "
                        "and optionally RECORDS")
  endif()

  cmake_path(ABSOLUTE_PATH given_WORKLOAD)
  set(arguments "[==[${given_WORKLOAD}]==]")
  foreach(target IN LISTS given_TARGETS)
    string(APPEND arguments " --target [==[${target}]==]")
  endforeach()
  foreach(records IN LISTS given_RECORDS)
    cmake_path(ABSOLUTE_PATH records)
    string(APPEND arguments " --records [==[${records}]==]")
  endforeach()

  install(CODE "
    set(bundle [==[${given_DESTINATION}]==])
    cmake_path(ABSOLUTE_PATH bundle BASE_DIRECTORY \"\${CMAKE_INSTALL_PREFIX}\")
    message(STATUS \"Preseeding: \$ENV{DESTDIR}\${bundle}\")
    execute_process(COMMAND [==[$<TARGET_FILE:structjit::tool>]==] preseed ${arguments} --replace
                            --output \"\$ENV{DESTDIR}\${bundle}\"
                    COMMAND_ERROR_IS_FATAL ANY)")
endfunction()
