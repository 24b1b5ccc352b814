cmake_minimum_required(VERSION 3.18)
project(controller LANGUAGES CXX)

find_package(adaptd 0.1 REQUIRED)

add_executable(controller controller.cpp)
target_link_libraries(controller PRIVATE adaptd::adaptd)
