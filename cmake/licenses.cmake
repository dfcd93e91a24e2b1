# Installs the licences of the code that the binaries embed. They come from the same packages as that
# code, so they are those of the versions that were built.
include(GNUInstallDirs)

# `package` is Debian's name for it. Other distributions have a folder in /usr/share/licenses.
function(structjit_install_license name package)
  string(MAKE_C_IDENTIFIER "STRUCTJIT_${name}_LICENSE" variable)
  string(TOUPPER ${variable} variable)
  find_file(${variable} NAMES ${ARGN} copyright LICENSE LICENSE.TXT LICENSE.MIT COPYING.README
            PATHS /usr/share/doc/${package} /usr/share/licenses/${name} /usr/share/${package}
            NO_DEFAULT_PATH)
  if(${variable})
    file(REAL_PATH "${${variable}}" text)
    install(FILES "${text}" RENAME ${name}.txt ${structjit_license_destination})
  else()
    message(WARNING "structjit: an install will lack the licence of ${name}; set ${variable} to it")
  endif()
endfunction()

if(SKBUILD)
  set(structjit_license_destination DESTINATION "${SKBUILD_METADATA_DIR}/licenses" COMPONENT python)
else()
  set(structjit_license_destination DESTINATION ${CMAKE_INSTALL_DATADIR}/licenses/structjit)
  install(FILES LICENSE ${structjit_license_destination})
endif()

structjit_install_license(cli11 libcli11-dev)
structjit_install_license(eigen libeigen3-dev)
structjit_install_license(fmt libfmt-dev)
structjit_install_license(nlohmann-json nlohmann-json3-dev)
structjit_install_license(spdlog libspdlog-dev)
structjit_install_license(xxhash libxxhash-dev)
# Eigen's notice only names this one. Our own LICENSE has the Apache terms that others name.
structjit_install_license(MPL-2.0 common-licenses MPL-2.0)
if(structjit_has_cpu)
  structjit_install_license(llvm llvm-19-dev)
endif()

if(SKBUILD)
  file(GLOB STRUCTJIT_NANOBIND_LICENSE "${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE")
  structjit_install_license(nanobind nanobind-dev)
  # scripts/wheel copies these two libraries in.
  if(structjit_has_cpu)
    structjit_install_license(onetbb libtbb12)
    structjit_install_license(zstd libzstd1)
  endif()
endif()
