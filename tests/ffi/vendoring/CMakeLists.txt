# A user's project that builds Tensorway from the source in TENSORWAY_SOURCE.
cmake_minimum_required(VERSION 3.20)
project(vendoring C)

if(WITH_FETCH_CONTENT)
  include(FetchContent)
  FetchContent_Declare(tensorway SOURCE_DIR "${TENSORWAY_SOURCE}" SOURCE_SUBDIR ffi)
  FetchContent_MakeAvailable(tensorway)
  set(library tensorway::tensorway)
else()
  add_subdirectory("${TENSORWAY_SOURCE}/ffi" tensorway EXCLUDE_FROM_ALL)
  set(library tensorway::static)
endif()

add_executable(first ../programs/first.c)
target_link_libraries(first PRIVATE ${library})
