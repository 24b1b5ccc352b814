include(${CMAKE_CURRENT_LIST_DIR}/adaptd-dependencies.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/adaptd-targets.cmake)
