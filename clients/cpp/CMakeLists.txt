cmake_minimum_required(VERSION 3.18)
project(adaptd VERSION 0.3.0 LANGUAGES CXX)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
include(cmake/adaptd-dependencies.cmake)

add_library(adaptd INTERFACE)
add_library(adaptd::adaptd ALIAS adaptd)
target_compile_features(adaptd INTERFACE cxx_std_17)
target_include_directories(adaptd INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(adaptd INTERFACE adaptd::dependencies)

set(package_folder ${CMAKE_INSTALL_DATADIR}/cmake/adaptd)
write_basic_package_version_file(adaptd-config-version.cmake COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)
install(DIRECTORY include/ TYPE INCLUDE)
install(TARGETS adaptd EXPORT adaptd-targets)
install(EXPORT adaptd-targets NAMESPACE adaptd:: DESTINATION ${package_folder})
install(
  FILES cmake/adaptd-config.cmake cmake/adaptd-dependencies.cmake ${PROJECT_BINARY_DIR}/adaptd-config-version.cmake
  DESTINATION ${package_folder})
