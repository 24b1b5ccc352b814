# Takes the client in through FetchContent, as a user's project would. ROOT is the repository.
cmake_minimum_required(VERSION 3.18)
project(driver LANGUAGES CXX)

include(FetchContent)
FetchContent_Declare(adaptd SOURCE_DIR ${ROOT} SOURCE_SUBDIR clients/cpp)
FetchContent_MakeAvailable(adaptd)

add_executable(driver driver.cpp)
target_link_libraries(driver PRIVATE adaptd::adaptd)
set(WARNINGS -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror)
target_compile_options(driver PRIVATE ${WARNINGS})  # optimising would double the build's time

add_executable(driver_tsan driver.cpp)
target_link_libraries(driver_tsan PRIVATE adaptd::adaptd)
# ThreadSanitizer ignores fences, and GCC warns of that. Ignoring them can only add reports.
target_compile_options(driver_tsan PRIVATE ${WARNINGS} -O1 -g1 -fsanitize=thread -Wno-tsan)
target_link_options(driver_tsan PRIVATE -fsanitize=thread)
