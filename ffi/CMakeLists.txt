# Builds libtensorway with Cargo. Install it, or use it with add_subdirectory or FetchContent.
cmake_minimum_required(VERSION 3.20)

get_filename_component(workspace "${CMAKE_CURRENT_SOURCE_DIR}/.." ABSOLUTE)
file(STRINGS "${workspace}/Cargo.toml" version REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(tensorway VERSION ${version} LANGUAGES C)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
include(cmake/tensorway-targets.cmake)

find_program(TENSORWAY_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin" REQUIRED)
set(TENSORWAY_CARGO_PROFILE release CACHE STRING "Cargo's profile: release or dev")
set(TENSORWAY_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where Cargo builds")
string(COMPARE EQUAL "${PROJECT_SOURCE_DIR}" "${CMAKE_SOURCE_DIR}" is_top_level)
option(TENSORWAY_GRAPH "Compute on tensors, as lazy graphs" ON)
option(TENSORWAY_WGPU "Run graphs on a GPU too, through wgpu" OFF)
option(TENSORWAY_VERBS "Reach other hosts through RDMA, which links libibverbs" OFF)
option(TENSORWAY_INSTALL "Install the libraries, the headers and the package" ${is_top_level})

string(REGEX REPLACE "^dev$" debug folder "${TENSORWAY_CARGO_PROFILE}")
set(built "${TENSORWAY_CARGO_TARGET_DIR}/${folder}")
set(libraries "${PROJECT_BINARY_DIR}/lib")
# build.rs gives the library this name.
set(soname "libtensorway.so.${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}")
# What Rust's standard library links.
set(system_libraries gcc_s util rt pthread m dl)
if(TENSORWAY_VERBS)
  list(PREPEND system_libraries ibverbs)
endif()
set(features --no-default-features)
foreach(feature IN ITEMS graph wgpu verbs)
  string(TOUPPER "TENSORWAY_${feature}" setting)
  if(${setting})
    list(APPEND features --features ${feature})
  endif()
endforeach()

# Only Cargo knows what is out of date, so it always runs. The copies change only if it built.
add_custom_target(tensorway_build ALL
  COMMAND "${TENSORWAY_CARGO}" build --locked --package tensorway-ffi ${features}
          --profile "${TENSORWAY_CARGO_PROFILE}" --target-dir "${TENSORWAY_CARGO_TARGET_DIR}"
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${built}/libtensorway.so" "${libraries}/${soname}"
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${built}/libtensorway.a" "${libraries}/libtensorway.a"
  BYPRODUCTS "${libraries}/${soname}" "${libraries}/libtensorway.a"
  WORKING_DIRECTORY "${workspace}"
  USES_TERMINAL VERBATIM)

tensorway_import("${PROJECT_SOURCE_DIR}/include" "${libraries}" ${soname} "${system_libraries}" GLOBAL)
foreach(target IN ITEMS tensorway::tensorway tensorway::static)
  add_dependencies(${target} tensorway_build)
endforeach()

if(NOT TENSORWAY_INSTALL)
  return()
endif()

set(package "${CMAKE_INSTALL_LIBDIR}/cmake/tensorway")
configure_package_config_file(cmake/tensorway-config.cmake.in tensorway-config.cmake
  INSTALL_DESTINATION "${package}" PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(tensorway-config-version.cmake COMPATIBILITY SameMinorVersion)

# Paths are relative to the file, so that the prefix can be chosen late, or moved.
file(RELATIVE_PATH include_from_lib "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(JOIN system_libraries " -l" system_flags)
configure_file(cmake/tensorway.pc.in tensorway.pc @ONLY)

file(MAKE_DIRECTORY "${libraries}")
file(CREATE_LINK ${soname} "${libraries}/libtensorway.so" SYMBOLIC)
install(DIRECTORY include/ TYPE INCLUDE)
install(PROGRAMS "${libraries}/${soname}" TYPE LIB)
install(FILES "${libraries}/libtensorway.so" "${libraries}/libtensorway.a" TYPE LIB)
install(FILES "${PROJECT_BINARY_DIR}/tensorway.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
install(FILES
  cmake/tensorway-targets.cmake
  "${PROJECT_BINARY_DIR}/tensorway-config.cmake"
  "${PROJECT_BINARY_DIR}/tensorway-config-version.cmake"
  DESTINATION "${package}")
