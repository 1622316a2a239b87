# Defines the same two targets in a build tree and in an installed package.
function(tensorway_import headers libraries soname system_libraries)
  add_library(tensorway::tensorway SHARED IMPORTED ${ARGN})
  set_target_properties(tensorway::tensorway PROPERTIES
    IMPORTED_LOCATION "${libraries}/${soname}"
    IMPORTED_SONAME "${soname}"
    INTERFACE_INCLUDE_DIRECTORIES "${headers}")

  add_library(tensorway::static STATIC IMPORTED ${ARGN})
  set_target_properties(tensorway::static PROPERTIES
    IMPORTED_LOCATION "${libraries}/libtensorway.a"
    INTERFACE_INCLUDE_DIRECTORIES "${headers}"
    INTERFACE_LINK_LIBRARIES "${system_libraries}")
endfunction()
